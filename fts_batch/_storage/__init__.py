"""How is a folder saved safely?"""

from fts_batch._storage._folders import Draft, PathLike, Saved, drafting, kind_of, load, require_writable, save
from fts_batch._storage._lazy import Lazy
from fts_batch._storage._replacing import replacing

__all__ = ["Draft", "Lazy", "PathLike", "Saved", "drafting", "kind_of", "load", "replacing", "require_writable", "save"]
