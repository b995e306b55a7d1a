"""What a reader is asked for, and how wanted names meet a file's own."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fts_batch.io._sources import STANDARD_INPUT

LONGEST_ROW = 1 << 24
ROWS_ABOVE_HEADER = 50


class ReadOptions(NamedTuple):
    """`columns` names those of a file that has no header, and `sheet` picks one of a workbook's.

    With `keep_encoded`, text that Parquet holds as a dictionary stays one, and is plain text again once written.
    """

    encoding: str = "utf-8"
    quotes: bool | None = None  # By default they enclose cells, unless that could swallow rows of TSV.
    columns: Sequence[str] | None = None
    sheet: str | None = None
    keep_encoded: bool = False
    stdin_format: str | None = None


class Wanted(NamedTuple):
    """A column, under the first of `names` that is there. `option` is how a user names another."""

    names: Sequence[str]
    option: str = ""
    required: bool = True
    is_text: bool = True  # Or else JSON's numbers stay numbers.


def find_columns(names: list[str], wanted: Mapping[str, Wanted], path: Path, hint: str = "") -> dict[str, str]:
    """Each wanted column's name in the file. `hint` ends the error about one that is not there."""
    found = {}
    for key, column in wanted.items():
        matches = next(filter(None, (matching_names(names, name) for name in column.names)), [])
        if len(matches) == 1:
            found[key] = matches[0]
        elif matches or column.required:
            problem = f"has {len(matches)} columns named" if matches else "has no column"
            remedy = f"Name another with {column.option}." if column.option and not matches else "Rename one."
            remedy += "" if matches else hint
            raise ValueError(f"{path} {problem} {column.names[0]!r}; its columns are {names!r:.300}. {remedy}")
    return found


def require_header(names: list[str], wanted: Mapping[str, Wanted], path: Path) -> None:
    hint = " If the file has no header, name its columns in order with --names."
    find_columns(names, wanted, path, hint + " If it is not CSV or TSV, give its --format." * (path is STANDARD_INPUT))


def count_found(names: list[str], wanted: Mapping[str, Wanted]) -> int:
    return sum(any(matching_names(names, name) for name in column.names) for column in wanted.values())


def matching_names(names: Sequence[str], name: str) -> list[str]:
    """Those that are `name` as given, or else in any letter case and spacing."""
    return [other for other in names if other == name] or [other for other in names if _plain(other) == _plain(name)]


def is_header(cells: Sequence[str], names: Sequence[str]) -> bool:
    return list(map(_plain, cells)) == list(map(_plain, names))


def is_unnamed_index(name: str) -> bool:
    """Whether pandas made this column of a frame's row labels."""
    return bool(re.fullmatch(r"__index_level_\d+__", name))


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())
