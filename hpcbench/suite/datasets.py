"""The datasets of benchmarks that have not been planned for any cluster."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from hpcbench.suite.entry import Benchmark
from hpcbench.workloads.definition import Data, Place


def datasets_of(benchmarks: Iterable[Benchmark], data_dir: Path) -> Iterator[tuple[str, Data]]:
    for benchmark in benchmarks:
        for nodes in benchmark.node_counts:
            place = Place(
                benchmark.name, data_dir, Path.cwd(), 1 if nodes == "all" else nodes, tiny=benchmark.tiny
            )
            if data := benchmark.definition.data(benchmark.options, place):
                yield benchmark.name, data
