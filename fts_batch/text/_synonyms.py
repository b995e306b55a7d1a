"""Synonym rules as users write them, in Python or in a file in Solr's format, and the members that they list."""

import functools
import os
import re
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import gather_strings, offsets_of, row_numbers
from fts_batch._runtime import Array, cached_property, short_repr, warn
from fts_batch._storage import AnyPath, path_of
from fts_batch.text._options import AnalyzerOptions, read_lines
from fts_batch.text._tokenizer import find_words

_ARROW = "=>"
_SOLR_SYNTAX = re.compile(r"(\\.|=>|,)")
_COMMENT = re.compile(r"^\s*(#|//).*|\s(#\s|//).*")
_OTHER_SEPARATOR = re.compile(r"\w\s*([;\t→]|\s(->|=)\s)\s*\w")
_WEIGHT = r"\s*\|\s*(?P<weight>\d+\.?\d*|\.\d+)$"
# The signs that tell words apart, as in C++, C# and .NET, where they stand at a word's end.
_SIGN = r"[\p{Sm}\p{Sc}\p{So}#%]"
_SIGN_AT_AN_END = rf"[\pL\pN]{_SIGN}+($|[^\pL\pN\p{{S}}#%])|(^|\s)({_SIGN}+[\pL\pN]|\.\pL)"


class Synonyms(tuple[tuple[str, ...], ...]):
    """Rules that have been checked. Each lists its members, and one with a direction has ``"=>"`` among them.

    Every search copies and hashes its analyzer, so the hash is cached.
    """

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        # The hashes of strings differ between processes, so the cached one is left out.
        return Synonyms, (tuple(self),)

    def __repr__(self) -> str:
        return repr(list(map(list, self))) if len(self) <= 3 else f"<{len(self):,} rules>"

    @cached_property
    def _hash(self) -> int:
        return super().__hash__()


def checked_synonyms(given: Any, connectors: str) -> Synonyms | None:
    """The rules that an analyzer's ``synonyms=`` argument stands for."""
    if given is None or isinstance(given, Synonyms):
        return given
    if isinstance(given, str | os.PathLike):
        rules = _read_solr_file(path_of(given))
    elif isinstance(given, Mapping):
        rules = [_directed_rule(source, targets) for source, targets in given.items()]
    elif isinstance(given, Iterable):
        rules = list(given)
        if not _are_plain_groups(rules):
            rules = [_checked_rule(rule, f"synonyms[{number}]") for number, rule in enumerate(rules)]
    else:
        raise TypeError(
            f'synonyms must be a file or a list of groups, as in [["tv", "television"]]; got {short_repr(given)}.'
        )
    texts = pa.array(list(chain.from_iterable(rules)), pa.large_string())
    unreadable = texts.filter(_loses_sign(texts, connectors))
    if len(unreadable):
        warn(
            f"The synonym {short_repr(unreadable[0].as_py())} is left out ({len(unreadable):,} in all), since without "
            'its sign it is another word. A sign other than a full stop can be kept, as with connectors="+#".'
        )
    return Synonyms(map(tuple, rules)) or None


def _are_plain_groups(rules: list[Any]) -> bool:
    """Whether `_checked_rule` would accept every rule unchanged. This is far quicker than calling it for each."""
    return (
        set(map(type, rules)) <= {list, tuple}
        and min(map(len, rules), default=0) > 1
        and set(map(type, chain.from_iterable(rules))) == {str}
        and _ARROW not in chain.from_iterable(rules)
    )


def _directed_rule(source: Any, targets: Any) -> tuple[str, ...]:
    listed = targets if isinstance(targets, list | tuple | set | frozenset) else [targets]
    in_order = sorted(listed, key=str) if isinstance(listed, set | frozenset) else listed
    return _checked_rule([source, _ARROW, *in_order], f"synonyms[{short_repr(source)}]")


def _checked_rule(rule: Any, where: str) -> tuple[str, ...]:
    members: tuple[Any, ...] = ()
    if isinstance(rule, str):
        members = _parse_solr_line(rule)
    elif isinstance(rule, set | frozenset):  # Equal analyzers need one order in every process.
        members = tuple(sorted(rule, key=str))
    elif isinstance(rule, Iterable) and not isinstance(rule, Mapping):
        members = tuple(rule)
    if not (all(isinstance(member, str) for member in members) and _is_rule(members)):
        raise ValueError(
            f'{where} must list two or more texts, as in ["tv", "television"] or "fruit => apple, pear"; '
            f"got {short_repr(rule)}."
        )
    return tuple(map(str, members))


def _is_rule(members: tuple[str, ...]) -> bool:
    return len(members) > 1 and members.count(_ARROW) <= 1 and _ARROW not in (members[0], members[-1])


def _read_solr_file(path: AnyPath) -> list[tuple[str, ...]]:
    rules = []
    lone_members = []
    for number, whole_line in enumerate(read_lines(path, "synonym"), 1):
        line = _COMMENT.sub("", whole_line)
        members = _parse_solr_line(line)
        if _OTHER_SEPARATOR.search(line) or (_ARROW in members and not _is_rule(members)):
            raise _not_a_rule(path, number, line)
        if len(members) > 1:
            rules.append(members)
        elif members:
            lone_members.append((number, line))
    if lone_members and not rules:  # Then the file separates its members by something else, such as spaces.
        raise _not_a_rule(path, *lone_members[0])
    return rules


def _not_a_rule(path: AnyPath, number: int, line: str) -> ValueError:
    return ValueError(
        f"{path}, line {number}: {short_repr(line)} is not a rule of synonyms. "
        "Write it with commas, as in 'tv, television' or 'fruit => apple, pear'."
    )


def _parse_solr_line(line: str) -> tuple[str, ...]:
    """The line's members and arrows. A backslash escapes the next character."""
    members = [""]
    for part in _SOLR_SYNTAX.split(line):
        if part == _ARROW:
            members += [_ARROW, ""]
        elif part == ",":
            members.append("")
        else:
            members[-1] += part.removeprefix("\\")
    return tuple(filter(None, map(str.strip, members)))


def _loses_sign(texts: pa.LargeStringArray, connectors: str) -> Array:
    """Whether the tokenizer would take a sign off each member, and so make a synonym of every ``C`` from ``C++``."""
    loses_sign = np.array(pc.invert(pc.ascii_is_alnum(texts)))  # This quick test clears most members.
    texts = texts.filter(loses_sign)
    kept_signs = re.escape(connectors.replace(".", ""))
    texts = pc.replace_substring_regex(texts, f"[{kept_signs}]", "a") if kept_signs else texts
    loses_sign[loses_sign] = pc.match_substring_regex(texts, _SIGN_AT_AN_END)
    return loses_sign


class Members(NamedTuple):
    """The members of all the rules, in order. A query that has a rule's source also finds the rule's targets."""

    words: pa.LargeListArray  # As written.
    rules: Array
    is_source: Array
    is_target: Array
    weights: Array  # What a target's occurrence counts for.


def members_of(analyzer: AnalyzerOptions) -> Members:
    """The members that the analyzer can read, of the rules that are then left with something to say."""
    return _members(analyzer.synonyms or Synonyms(), analyzer.connectors, analyzer.rules)


@functools.lru_cache(maxsize=8)
def _members(synonyms: Synonyms, connectors: str, rules_version: int) -> Members:
    texts = pa.array(list(chain.from_iterable(synonyms)), pa.large_string())
    indptr = offsets_of(np.fromiter(map(len, synonyms), np.int64, len(synonyms)))
    rules = row_numbers(indptr)

    arrows_before = offsets_of(np.asarray(pc.equal(texts, _ARROW)))
    follows_arrow = arrows_before[:-1] > arrows_before[indptr[rules]]
    is_directed = np.diff(arrows_before[indptr])[rules] > 0

    weights = np.ones(len(texts))
    has_weight = np.asarray(pc.match_substring(texts, "|"))
    if has_weight.any():
        given = pc.struct_field(pc.extract_regex(texts, _WEIGHT), "weight").cast(pa.float64())
        weights = np.minimum(given.fill_null(1).to_numpy(), 1)
        texts = pc.replace_substring_regex(texts, _WEIGHT, "")

    spans, word_indptr = find_words(texts, AnalyzerOptions(connectors=connectors, rules=rules_version))
    is_read = (np.diff(word_indptr) > 0) & ~_loses_sign(texts, connectors)
    is_source = is_read & ~follows_arrow
    is_target = is_read & (follows_arrow | ~is_directed)

    def in_rule(flags: Array) -> Array:
        return np.diff(offsets_of(flags)[indptr])[rules]

    kept = is_read & (in_rule(is_read) > 1) & (in_rule(is_source) > 0) & (in_rule(is_target) > 0)
    return Members(
        words=pa.LargeListArray.from_arrays(word_indptr, gather_strings(spans)).filter(kept),
        rules=rules[kept],
        is_source=is_source[kept],
        is_target=is_target[kept],
        weights=weights[kept],
    )
