"""How is a folder saved safely?"""

from fts_batch._storage._folders import (
    Draft,
    Saved,
    drafting,
    holds_saved_file,
    is_saved_folder,
    kind_of,
    load,
    require_writable,
    save,
)
from fts_batch._storage._lazy import Lazy
from fts_batch._storage._paths import Location, PathLike, local_path, location_of
from fts_batch._storage._replacing import replacing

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
