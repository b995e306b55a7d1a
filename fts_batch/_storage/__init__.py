"""How is a folder saved safely?"""

from fts_batch._storage._files import Location, PathLike, atomic_write, local_path, location_of
from fts_batch._storage._folders import (
    Draft,
    LazyMapping,
    SavedFolder,
    holds_saved_file,
    is_saved_folder,
    kind_of,
    load,
    open_draft,
    require_writable,
    save,
)

__all__ = [
    "Draft",
    "LazyMapping",
    "Location",
    "PathLike",
    "SavedFolder",
    "atomic_write",
    "holds_saved_file",
    "is_saved_folder",
    "kind_of",
    "load",
    "local_path",
    "location_of",
    "open_draft",
    "require_writable",
    "save",
]
