"""How is a folder saved safely?"""

from fts_batch._storage._folders import Draft, PathLike, Saved, drafting, kind_of, load, require_writable, save

__all__ = ["Draft", "PathLike", "Saved", "drafting", "kind_of", "load", "require_writable", "save"]
