"""How is a folder saved safely?"""

from fts_batch._storage._files import Location, PathLike, local_path, location_of, replacing
from fts_batch._storage._folders import (
    Draft,
    Lazy,
    Saved,
    drafting,
    holds_saved_file,
    is_saved_folder,
    kind_of,
    load,
    require_writable,
    save,
)

__all__ = [
    "Draft",
    "Lazy",
    "Location",
    "PathLike",
    "Saved",
    "drafting",
    "holds_saved_file",
    "is_saved_folder",
    "kind_of",
    "load",
    "local_path",
    "location_of",
    "replacing",
    "require_writable",
    "save",
]
