from contextlib import suppress
from dataclasses import replace
from itertools import cycle, islice
from math import ceil

import torch

from hpcbench.errors import BenchmarkFailed
from hpcbench.measure.device import Device
from hpcbench.measure.step import Step
from hpcbench.workloads.builtin.memory_test import MemoryTestOptions
from hpcbench.workloads.common.determinism import deterministic

_CPU_BYTES = 2**30
_FILLINGS = ("a pattern", "its complement", "products")
# A product takes as long as thirty blocks' patterns, so each step gives one to so many blocks in turn.
_BLOCKS_TO_A_PRODUCT = 64


def build(options: MemoryTestOptions, device: Device) -> Step:
    device.use("fp16")
    free_mib = device.usable_memory_mib()
    wanted = options.share * free_mib * 2**20 if free_mib else options.limit or _CPU_BYTES
    wanted = min(wanted, options.limit or wanted)
    test = MemoryTest(options.size, wanted, device)
    if test.bytes < wanted and "memory_capped" not in device.flags:
        raise MemoryError(
            f"only {test.bytes >> 20} MiB of the {wanted / 2**20:.0f} to be tested could be allocated. "
            "Lower options.share or options.size"
        )
    return Step(
        run=test.run,
        items=test.moved_bytes / 1e9,
        flops=0,
        after_window=test.require_no_errors,
        conclude=lambda timing: replace(timing.result, metrics={"memory_tested_mib": test.bytes / 2**20}),
    )


class MemoryTest:
    """Every block is written before any is read, so that no cache can answer, and aliased addresses show.

    A block repeats one random row of its own, which stays in the cache. So the memory is crossed once to write
    and once to compare. The row's length is odd, so words whose addresses differ by a power of two differ too.
    """

    def __init__(self, side: int, wanted_bytes: float, device: Device) -> None:
        self._generator = device.generator
        self._a, self._b = (device.randn(side, side, dtype=torch.float16) for _ in "ab")
        with deterministic():
            self._product = torch.mm(self._a, self._b).view(-1).view(torch.int64)
        shape = (side // 2, side // 2 | 1)
        block_bytes = 8 * shape[0] * shape[1]
        count = ceil(wanted_bytes / block_bytes)
        with device.where:
            self._rows = torch.empty(count, shape[1], dtype=torch.int64)
            # The least and the greatest word of each column of each block. Both must be its row's.
            self._extremes = torch.empty(2, count, shape[1], dtype=torch.int64)
            self._differs = torch.empty_like(self._product, dtype=torch.bool)
            # By filling and block, whether a word was ever wrong.
            self._wrong = torch.zeros(len(_FILLINGS), count, dtype=torch.bool)
            # Last, so that everything else has its memory. Under a cap, it takes what is left.
            self.blocks = [torch.empty(shape, dtype=torch.int64)]
            with suppress(torch.OutOfMemoryError):
                while len(self.blocks) < count:
                    self.blocks.append(torch.empty(shape, dtype=torch.int64))
        self._turns = cycle(range(len(self.blocks)))
        self._products = ceil(len(self.blocks) / _BLOCKS_TO_A_PRODUCT)
        self.bytes = len(self.blocks) * block_bytes
        # Each byte is written and then read, as STREAM counts it.
        self.moved_bytes = 2 * (2 * self.bytes + self._products * self._product.nbytes)

    def run(self) -> None:
        self._rows.random_(-(2**63), None, generator=self._generator)
        self._test_rows(self._wrong[0])
        self._rows.bitwise_not_()
        self._test_rows(self._wrong[1])
        self._test_products(self._wrong[2])

    def _test_rows(self, wrong: torch.Tensor) -> None:
        for block, row in zip(self.blocks, self._rows, strict=False):
            block.copy_(row)
        for block, least, greatest in zip(self.blocks, *self._extremes, strict=False):
            torch.aminmax(block, dim=0, out=(least, greatest))
        count = len(self.blocks)
        wrong[:count] |= (self._extremes[:, :count] != self._rows[:count]).any(dim=(0, 2))

    def _test_products(self, wrong: torch.Tensor) -> None:
        words = {
            n: self.blocks[n].view(-1)[: len(self._product)] for n in islice(self._turns, self._products)
        }
        with deterministic():
            for held in words.values():
                torch.mm(self._a, self._b, out=held.view(torch.float16).view_as(self._a))
        for number, held in words.items():
            wrong[number].logical_or_(torch.ne(held, self._product, out=self._differs).any())

    def require_no_errors(self, seconds: float) -> None:
        wrong = self._wrong.cpu()
        if wrong.any():
            counts = zip(wrong.sum(dim=1).tolist(), _FILLINGS, strict=True)
            found = ", ".join(f"{count} while holding {filling}" for count, filling in counts if count)
            raise BenchmarkFailed(
                f"wrong answer: words of memory were wrong in {int(wrong.any(dim=0).sum())} of "
                f"{len(self.blocks)} blocks: {found}."
            )
