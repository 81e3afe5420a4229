"""The cells of each matrix side by side: which is best, and which cannot be told from it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from hpcbench.analysis.compare.compare import ratio_of
from hpcbench.records.cells import NODES, value_at
from hpcbench.records.outcomes import Outcome
from hpcbench.results.model import Results, RowResult

# tied: within noise of the best. unclear: behind it, with no interval to tell by.
Standing = Literal["best", "tied", "behind", "unclear"]


@dataclass(frozen=True)
class RankedCell:
    standing: Standing
    # Of the best cell's rate.
    share: float


@dataclass(frozen=True)
class Matrix:
    """One benchmark's cells on one class of node."""

    cells: list[RowResult]
    # Each holds cells that may be ranked against each other, the fastest first.
    contests: list[list[RowResult]]

    @property
    def keys(self) -> list[str]:
        return list(self.cells[0].matrix)

    @property
    def places(self) -> dict[str, RankedCell]:
        """By row, for those in a contest."""
        return {row.name: _place(row, contest[0]) for contest in self.contests for row in contest}


def matrices_in(rows: Iterable[RowResult]) -> list[Matrix]:
    found = defaultdict(list)
    for row in rows:
        if row.matrix:
            nodes = None if NODES in row.matrix else row.node_count
            found[row.family, row.node_class, nodes, *row.matrix].append(row)
    return [Matrix(cells, _contests(cells)) for cells in found.values()]


def too_large(results: Results) -> set[str]:
    """The cells that ran out of memory wherever they ran, while some other cell of their matrix ended well."""
    errors = defaultdict(set)
    for problem in results.problems:
        # The other nodes of a job are stopped when one fails.
        if problem.outcome == Outcome.OUT_OF_MEMORY or not problem.stopped:
            errors[problem.row].add(problem.outcome)
    return {
        row.name
        for matrix in matrices_in(results.rows)
        if any(row.tested for row in matrix.cells)
        for row in matrix.cells
        if errors[row.name] == {Outcome.OUT_OF_MEMORY}
        and Outcome.OK not in row.outcomes
        and not row.unfinished
    }


def overruled_keys(row: RowResult) -> list[str]:
    """Those whose value it did not run with, as when --tiny shrank it."""
    ran_with = {"options": row.settings}
    resized = {"tiny", "resized"}.intersection(row.flags)
    return [key for key, value in row.matrix.items() if resized and value_at(ran_with, key, value) != value]


def _contests(cells: list[RowResult]) -> list[list[RowResult]]:
    # More nodes are nearly always faster, so other settings are ranked at each count.
    by_nodes = list(cells[0].matrix) != [NODES]
    void = {key for row in cells for key in overruled_keys(row)}
    contests = defaultdict(list)
    for row in cells:
        # A setting under which some process failed is not one to recommend.
        if row.measured and row.complete and not void.intersection(row.matrix):
            model = row.model if row.on_gpu or by_nodes else ""
            contests[row.unit, model, row.node_count if by_nodes else 0].append(row)
    return [sorted(rows, key=lambda row: -row.perf) for rows in contests.values()]


def _place(row: RowResult, best: RowResult) -> RankedCell:
    ratio = ratio_of(row, best)
    standings: dict[bool | None, Standing] = {True: "tied", False: "behind", None: "unclear"}
    return RankedCell("best" if row is best else standings[ratio.within_noise], ratio.value)
