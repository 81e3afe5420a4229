"""Runs a benchmark as a worker does, but in this process, which saves importing torch for each."""

from collections import defaultdict
from dataclasses import replace

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from hpcbench.measure.device import Device
from hpcbench.measure.settings import TINY
from hpcbench.records.assignment import Assignment, Channel
from hpcbench.records.events import read_lines
from hpcbench.records.manifest import Row
from hpcbench.suite.loading import load_suite
from hpcbench.worker import timed
from hpcbench.workloads.definition import Place


def find(name, suite="standard", tiny=True, **options):
    settings = [f"{name}.options.{key.replace('__', '.')}={value}" for key, value in options.items()]
    return next(
        b for b in load_suite(str(suite), select=[name], settings=settings, tiny=tiny) if b.name == name
    )


def with_build(benchmark, build):
    return replace(benchmark, definition=replace(benchmark.definition, build=build))


def build(benchmark, device=None, folder=None):
    data = folder and benchmark.definition.data(benchmark.options, Place(benchmark.name, folder, folder))
    return timed.step_of(benchmark.definition, benchmark.options, device or Device(), data)


def prepare(benchmark, folder):
    if data := benchmark.definition.data(benchmark.options, Place(benchmark.name, folder, folder)):
        data.generate(lambda count: None, 4)
    return data


def execute(benchmark, folder, rank=0, world_size=1, **settings):
    """The events that it sent, by kind."""
    row = {
        "name": benchmark.name,
        "benchmark": benchmark.name,
        "workload": "",
        "plan": benchmark.plan,
        "unit": "",
    }
    assignment = Assignment(
        row=Row(**row | {"measure": TINY.model_dump()} | settings),
        scratch=folder,
        artifacts=folder / "artifacts",
        data_dir=folder,
        folder=folder,
        slot=rank,
        rank=rank,
        world_size=world_size,
    )
    channel = Channel(folder, rank)
    channel.path.unlink(missing_ok=True)
    timed.run(benchmark.definition, benchmark.options, assignment, channel)
    events = defaultdict(list)
    for event in read_lines(channel.path):
        events[event["event"]].append(event)
    return events


def result_of(*args, **settings):
    (result,) = execute(*args, **settings)["result"]
    return result


def changed_share(step, steps=3):
    """The share of the optimizers' tensors that the steps changed."""
    before = {}

    def remember(optimizer, args, kwargs):
        for group in optimizer.param_groups:
            before.update({p: p.detach().clone() for p in group["params"] if p not in before})

    with register_optimizer_step_pre_hook(remember):
        for _ in range(steps):
            step.run()
    return sum(not torch.equal(now, then) for now, then in before.items()) / len(before)
