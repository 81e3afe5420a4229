"""The memory test and the hashed step, against faults put into their operators."""

import re

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from hpcbench.errors import BenchmarkFailed
from hpcbench.measure.device import Device
from hpcbench.measure.step import Timing
from hpcbench.records.events import Result
from hpcbench.workloads.builtin.hashed_step.step import checksums
from hpcbench.workloads.builtin.memory_test.step import MemoryTest
from tests.workloads.support import build, find

TIMING = Timing(Result(perf=1, seconds=1), [1], [1], 1)


class After(TorchDispatchMode):
    """Calls `fault(name, output)` after each operator."""

    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        output = func(*args, **(kwargs or {}))
        self.fault(func.overloadpacket.__name__, output)
        return output


def flips_once(operator, at_call, bit=0):
    calls = []

    def fault(name, output):
        calls.extend([name] * (name == operator))
        if name == operator and len(calls) == at_call:
            output.view(torch.int16).view(-1)[0] ^= 1 << bit

    return After(fault)


@pytest.fixture
def memory():
    return MemoryTest(16, 4 * 8 * 9 * 8, Device())


def complaint_about(memory, fault):
    with fault:
        memory.run()
    with pytest.raises(BenchmarkFailed, match="wrong answer:") as failure:
        memory.require_no_errors(1.0)
    return str(failure.value)


@pytest.mark.parametrize("bit", [0, 13, 62])
@pytest.mark.parametrize("stuck_at", [0, 1])
def test_a_stuck_bit_is_found_by_a_pattern_or_else_by_its_complement(memory, bit, stuck_at):
    word = memory.blocks[2].view(-1)[55:56]
    stick = (lambda: word.bitwise_or_(1 << bit)) if stuck_at else (lambda: word.bitwise_and_(~(1 << bit)))
    complaint = complaint_about(memory, After(lambda name, output: stick()))
    assert "1 of 4 blocks" in complaint
    assert len(re.findall("1 while holding (a pattern|its complement)", complaint)) == 1


def test_two_addresses_that_are_one_cell_are_found(memory):
    memory.blocks[3] = memory.blocks[0]
    assert "1 of 4 blocks: 1 while holding a pattern" in complaint_about(memory, After(lambda *_: None))


@pytest.mark.parametrize("distance", [1, 2, 8, 64])
def test_a_stuck_address_line_within_a_block_is_found(memory, distance):
    words = memory.blocks[2].view(-1)
    complaint = complaint_about(memory, After(lambda *_: words[3:4].copy_(words[3 + distance])))
    assert complaint.endswith("1 of 4 blocks: 1 while holding a pattern, 1 while holding its complement.")


@given(st.integers(0, 3), st.integers(0, 71), st.integers(0, 62))
def test_any_one_flipped_bit_is_found(block, word, bit):
    memory, copies = MemoryTest(16, 4 * 8 * 9 * 8, Device()), iter(range(100))

    def flip(name, output):
        if name == "copy_" and next(copies) == 3:
            memory.blocks[block].view(-1)[word : word + 1].bitwise_xor_(1 << bit)

    assert complaint_about(memory, After(flip)).endswith("1 of 4 blocks: 1 while holding a pattern.")


def test_every_block_gets_a_product_in_turn_and_each_is_compared(memory):
    for count in (1, 2, 3, 4):
        assert complaint_about(memory, flips_once("mm", 1)).endswith(
            f"blocks: {count} while holding products."
        )


def test_an_error_in_any_step_of_a_window_is_kept(memory):
    with flips_once("mm", 1):
        memory.run()
    assert "1 while holding products" in complaint_about(memory, After(lambda *_: None))


@pytest.mark.parametrize(("options", "mib"), [({}, 1.8), ({"share": 0.5}, 1), ({"limit": "512KiB"}, 0.5)])
def test_the_memory_that_is_tested_is_a_share_of_what_is_free(options, mib):
    device = Device()
    device.usable_memory_mib = lambda: 2.0
    step = build(find("memory-test", "hardware", tiny=False, size=64, **options), device)
    assert mib <= step.conclude(TIMING).metrics["memory_tested_mib"] < mib + 0.01


def hash_of(fault=None, **options):
    step = build(find("step-hash", "hardware", **options))
    with fault or After(lambda *_: None):
        step.run()
    return step.conclude(TIMING).facts["step_hash"]


def test_the_hash_follows_from_the_seed_alone():
    assert hash_of() == hash_of() != hash_of(seed=1)
    assert not torch.are_deterministic_algorithms_enabled()


# Forward, attention, and the last gradient of the backward pass, which nothing else depends on.
@pytest.mark.parametrize(("operator", "call"), [("addmm", 4), ("bmm", 2), ("mm", 8)])
def test_the_lowest_bit_of_one_value_changes_the_hash(operator, call):
    assert hash_of(flips_once(operator, call)) != hash_of()


def test_a_gpu_that_disagrees_with_itself_fails_even_if_it_then_recovers():
    step = build(find("step-hash", "hardware"))
    step.run(), step.run()
    step.after_window(1.0)
    with flips_once("mm", 8):
        step.run()
    step.run()
    with pytest.raises(BenchmarkFailed, match="wrong answer: 1 of 4 runs"):
        step.after_window(1.0)


@given(st.integers(0, 23), st.integers(0, 31))
def test_any_one_bit_changes_the_checksums(at, bit):
    values = torch.linspace(-3, 3, 24).view(2, 3, 4)
    before = checksums([values])
    values.view(torch.uint8).view(-1)[4 * at + bit // 8] ^= 1 << bit % 8
    assert not torch.equal(checksums([values]), before)
