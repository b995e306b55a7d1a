"""Lists of synonyms as users give them: in Python, or as a file in Solr's format."""

import os
import re
from collections.abc import Iterable, Mapping
from itertools import chain
from operator import methodcaller
from pathlib import Path
from typing import Any

from fts_batch._runtime import brief, cached_property
from fts_batch._storage import local_path

_SEPARATORS, _LETTER = re.compile(r"(\\.|=>|,)"), re.compile(r"[^\W_]")


class Synonyms(tuple[tuple[str, ...], ...]):
    """Checked groups. An analyzer is copied and hashed for every search, which must not go through them all."""

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Synonyms, (tuple(self),)

    def __repr__(self) -> str:
        return repr(list(map(list, self))) if len(self) <= 3 else f"<{len(self):,} groups>"

    @cached_property
    def _hash(self) -> int:
        return super().__hash__()


def synonym_list(given: Any) -> Synonyms | None:
    """What the ``synonyms=`` of an analyzer stands for."""
    if given is None or isinstance(given, Synonyms):
        return given
    if isinstance(given, str | os.PathLike):
        return Synonyms(_read(local_path(given))) or None
    if isinstance(given, Mapping) or not isinstance(given, Iterable):
        raise TypeError(
            f'synonyms must be a file or a list of groups, as in [["tv", "television"]]; got {brief(given)}.'
        )
    if not _are_plain(groups := list(given)):
        groups = [_group(group, f"synonyms[{place}]") for place, group in enumerate(groups)]
    return Synonyms(map(tuple, groups)) or None


def refuse_lost_signs(groups: Synonyms, connectors: str) -> None:
    signs = tuple(sign for sign in "+#" if sign not in connectors)
    if member := next(filter(methodcaller("endswith", signs), chain.from_iterable(groups)), None):
        raise ValueError(f'The synonym {brief(member)} would lose its last sign. Pass connectors="+#" to keep it.')


def _are_plain(groups: list[Any]) -> bool:
    """Whether `_group` would neither refuse nor change any of them, which is far quicker to tell for all at once."""
    return (
        set(map(type, groups)) <= {list, tuple}
        and min(map(len, groups), default=0) > 1
        and set(map(type, chain.from_iterable(groups))) == {str}
        and all(map(_LETTER.search, chain.from_iterable(groups)))
    )


def _group(group: Any, where: str) -> tuple[str, ...]:
    members = tuple(group) if hasattr(group, "__iter__") and not isinstance(group, str | dict) else ()
    if len(members) < 2 or not all(isinstance(member, str) for member in members):
        raise ValueError(f'{where} must list two or more texts, as in ["tv", "television"]; got {brief(group)}.')
    for member in members:
        if not _LETTER.search(member):
            raise ValueError(f"{where} has the synonym {brief(member)}, which holds no word. Take it out.")
    return tuple(map(str, sorted(members) if isinstance(group, set | frozenset) else members))


def _read(path: Path) -> list[tuple[str, ...]]:
    """``a, b`` and ``b => a`` are both a group, which is named after ``a``."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeError as error:
        raise ValueError(f"The synonym file {path} is not UTF-8 text ({error}). Save it as UTF-8.") from None
    groups, one_way, targets = [], [], dict[str, list[str]]()
    for number, line in enumerate(lines, 1):
        if not line.strip(", \t") or line.lstrip().startswith("#"):
            continue
        sides = _sides(line)
        if len(sides) > 2 or not all(sides) or sum(map(len, sides)) < 2 or re.search(r"\w\s*[;\t]\s*\w|\s#\s", line):
            raise ValueError(
                f"{path}, line {number}: {brief(line)} is not a group of synonyms. "
                "Write it with commas, as in 'tv, television' or 'telly, television => tv', "
                "and give a comment its own line."
            )
        one_way += [number] * (
            len(sides) == 2 and (len(sides[1]) > 1 or targets.setdefault(sides[0][0], sides[1]) != sides[1])
        )
        groups.append(_group([member for side in reversed(sides) for member in side], f"{path}, line {number},"))
    if one_way:
        raise ValueError(
            f"{path}, line {one_way[0]} maps to several words ({len(one_way):,} such lines in all), but a group is one "
            "term and has no direction. Write the line with commas if all its words are equal, or take it out."
        )
    return groups


def _sides(line: str) -> list[list[str]]:
    """The members on each side of any arrows. A backslash makes the next character text."""
    sides = [[""]]
    for part in _SEPARATORS.split(line):
        if part == "=>":
            sides.append([""])
        elif part == ",":
            sides[-1].append("")
        else:
            sides[-1][-1] += part.removeprefix("\\")
    return [[member.strip() for member in side if member.strip()] for side in sides]
