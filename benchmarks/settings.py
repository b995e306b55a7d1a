"""What the command's options mean to a benchmark: its corpora and sizes, and where its tables go."""

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.measure import CHECKOUT
from benchmarks.workloads import Workload, corpora, load_workload

PAGE = CHECKOUT / "docs/benchmarks.md"
QUICK_DOCS, QUICK_SHARE = 5000, 20


class LackingError(Exception):
    """A benchmark needs something that it was not given."""


class Settings(NamedTuple):
    collections: Path | None
    quick: bool
    write: bool
    against: Path | None
    only: str | None
    vectors: Path | None

    def folder(self, name: str) -> Path:
        if self.collections is None:
            raise LackingError("it needs --collections")
        return self.collections / name

    def corpora(self) -> Iterator[tuple[str, Workload]]:
        """Each is loaded when its turn comes."""
        names = [self.only] if self.only else self.some(corpora(self.collections))
        return ((name, self.corpus(name)) for name in names)

    def corpus(self, name: str | None = None) -> Workload:
        """By default, the first."""
        name = self.only or name or next(iter(corpora(self.collections)))
        if name not in corpora(self.collections):
            self.folder(name)
        return load_workload(name, self.collections, QUICK_DOCS if self.quick else None)

    def some(self, cases: Iterable[Any]) -> list[Any]:
        return list(cases)[: 1 if self.quick else None]

    def sized(self, count: int) -> int:
        return count // QUICK_SHARE if self.quick else count

    def publish(self, name: str, header: list[str], rows: Iterable[Iterable[Any]]) -> None:
        """Print a Markdown table row by row. Under --write, it also replaces the manual's table of that name."""
        lines = []
        for cells in itertools.chain([header, ["---"] * len(header)], rows):
            lines.append("| " + " | ".join(map(str, cells)) + " |\n")
            print("\n" * (len(lines) == 1) + lines[-1], end="", flush=True)
        if self.write:
            markers = rf"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- end -->)"
            PAGE.write_text(re.sub(markers, lambda _: "".join(lines), PAGE.read_text("utf-8"), count=1), "utf-8")
