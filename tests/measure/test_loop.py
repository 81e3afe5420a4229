"""The loop against a device that queues work, as a GPU does, on a clock that the test keeps."""

from types import SimpleNamespace

import pytest
import torch

from hpcbench.errors import BenchmarkFailed
from hpcbench.measure import loop
from hpcbench.measure.device import Device
from hpcbench.measure.settings import TINY, Measure
from hpcbench.measure.step import Step


class Queueing(Device):
    now = queued = 0.0
    waits = 0

    def launch(self, seconds):
        self.queued += seconds

    def synchronize(self):
        self.now, self.queued, self.waits = self.now + self.queued, 0.0, self.waits + 1


@pytest.fixture
def device(monkeypatch):
    device = Queueing()
    clock = SimpleNamespace(time=lambda: device.now, perf_counter=lambda: device.now)
    monkeypatch.setattr(loop, "time", clock)
    return device


def test_queued_work_is_timed_and_slow_first_steps_are_not(device):
    costs = iter([20.0, 3.0])
    timing = loop.measure(Step(lambda: device.launch(next(costs, 0.001)), items=32), device, Measure())
    assert timing.result.perf == pytest.approx(32_000) and timing.steps_per_window == 100
    assert not timing.result.flags and timing.result.began > 23 + 9.9
    assert device.waits < 2 * 310


def test_checks_and_reports_are_off_the_clock(device):
    def dawdle(*args):
        device.now += 5
        device.launch(5)
        return {"share": 7.0}

    result = loop.measure(
        Step(lambda: device.launch(0.5), 1, after_window=dawdle), device, TINY, dawdle
    ).result
    assert result.perf == 2 and result.metrics == {"share": 7}


@pytest.mark.parametrize("bad", [torch.tensor(float("nan")), torch.tensor([float("inf")]), float("nan")])
def test_a_loss_that_stops_being_finite_fails(device, bad):
    losses = iter([torch.tensor(1.0)] * 6)
    with pytest.raises(BenchmarkFailed, match="the loss is"):
        loop.measure(Step(lambda: device.launch(1) or next(losses, bad), 1), device, TINY)


@pytest.mark.parametrize("items", [0, -1, float("nan")])
def test_a_step_must_do_some_work(device, items):
    with pytest.raises(BenchmarkFailed, match="items"):
        loop.measure(Step(lambda: device.launch(1), items), device, TINY)
