"""How often the verdict is right on simulated fleets, healthy and faulty, of several sizes.

python -m benchmarks.verdict [--seeds N] [--nodes 16,64] [WORDS OF A TITLE]
"""

import argparse
import zlib

import numpy as np

from benchmarks._harness import Goals
from hpcbench.analysis.judge.diagnose import diagnose
from tests.analysis.fleets import KINDS, Kind


def times_right(kind: Kind, shape: tuple[int, int], seeds: int) -> int:
    right = 0
    for seed in range(seeds):
        rng = np.random.default_rng([seed, *shape, zlib.crc32(kind.title.encode())])
        trial = kind.make(rng, shape)
        right += kind.is_right(trial, diagnose(trial.results(rng)))
    return right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--nodes", default="16,64,256")
    parser.add_argument("words", nargs="*")
    chosen, goals = parser.parse_args(), Goals()
    usual = [(int(nodes), 8) for nodes in chosen.nodes.split(",")]
    for kind in KINDS:
        if all(word.lower() in kind.title.lower() for word in chosen.words):
            for shape in kind.sizes or usual:
                share = 100 * times_right(kind, shape, chosen.seeds) / chosen.seeds
                goals.check(f"{kind.title}, {shape[0]} x {shape[1]}: % right", share, least=kind.goal)
    goals.finish()


if __name__ == "__main__":
    main()
