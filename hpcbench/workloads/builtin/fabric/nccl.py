"""The process that drives one GPU's rail."""

import os
import statistics
import time
import traceback
from collections.abc import Callable
from datetime import timedelta
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from hpcbench.errors import BenchmarkFailed
from hpcbench.measure.device import Gpu, Position
from hpcbench.measure.network import NcclLog
from hpcbench.workloads.builtin.fabric import FabricOptions
from hpcbench.workloads.builtin.fabric.rail import (
    PATIENCE_S,
    Endpoint,
    RailBroken,
    Window,
    bus_bandwidth,
    steady_rate,
)
from hpcbench.workloads.common.collectives import Exchange

_MESSAGES_A_WINDOW = 8
_PINGS = 50
_WINDOWS = 5


class NcclEnd:
    def __init__(self, gpu: int, options: FabricOptions, scratch: Path) -> None:
        if gpu >= (found := torch.cuda.device_count() if torch.cuda.is_available() else 0):
            raise BenchmarkFailed(
                f"GPU {gpu} was allotted, and torch {torch.__version__} finds {found}. "
                "Check the driver and torch's build with `hpcbench doctor`, or pass --device cpu to rehearse."
            )
        self._gpu, self._options = Gpu(gpu), options
        self._patience = timedelta(seconds=2 * PATIENCE_S + options.duration)
        self.log = NcclLog(scratch)
        self._store: Any = None
        self._turns: dict[int, Any] = {}

    def pci_address(self) -> str | None:
        """Older versions of torch do not say."""
        card = torch.cuda.get_device_properties(self._gpu.where)
        parts: list[Any] = [getattr(card, f"pci_{part}_id", None) for part in ("domain", "bus", "device")]
        return None if None in parts else "{:04x}:{:02x}:{:02x}.0".format(*parts)

    def listen(self, address: str) -> Endpoint:
        self._store = dist.TCPStore(
            address, 0, is_master=True, timeout=self._patience, wait_for_workers=False
        )
        return address, self._store.port

    def join(self, rank: int, ranks: int, first: Endpoint, settings: dict[str, str]) -> None:
        os.environ.update(settings)
        if rank:
            self._store = dist.TCPStore(first[0], first[1], timeout=self._patience)
        self._gpu.position = Position(rank, ranks)
        dist.init_process_group(
            "nccl",
            store=self._store,
            rank=rank,
            world_size=ranks,
            timeout=self._patience,
            device_id=self._gpu.where,
        )

    def send(self, peer: int) -> None:
        message, end = self._message(), time.perf_counter() + self._options.duration
        while self._told(peer, time.perf_counter() < end):
            self._repeat(lambda: dist.send(message, peer), _MESSAGES_A_WINDOW)

    def receive(self, peer: int) -> float:
        message, windows = torch.zeros_like(self._message()), list[Window]()
        while self._told(peer, None):
            began = time.perf_counter()
            self._repeat(lambda: dist.recv(message, peer), _MESSAGES_A_WINDOW)
            windows.append((_MESSAGES_A_WINDOW * message.nbytes, began, time.perf_counter()))
        if wrong := int((message != self._message()).sum()):
            raise BenchmarkFailed(
                f"wrong answer: {wrong} values that came to {self._gpu.where} were not sent."
            )
        return steady_rate(windows)

    def ping(self, peer: int) -> float:
        """It also makes the connections both ways, so that no flow has to wait for that."""
        token = torch.zeros(2, dtype=torch.int32, device=self._gpu.where)
        calls = (dist.send, dist.recv) if self._gpu.position.rank < peer else (dist.recv, dist.send)

        def round_trip() -> None:
            for call in calls:
                call(token, peer)

        return statistics.median(self._repeat(round_trip, _PINGS) for _ in range(_WINDOWS)) / _PINGS / 2 * 1e6

    def all_reduce(self) -> list[float]:
        exchange, ranks = Exchange("all_reduce", self._options.size, self._gpu), self._gpu.position.world_size
        self._repeat(exchange.run, 2)
        if self._gpu.position.rank == 0:
            fitting = self._options.duration / _WINDOWS / self._repeat(exchange.run, 1)
            self._store.set("steps", str(max(1, round(fitting))))
        else:
            self._repeat(exchange.run, 1)
        steps = int(self._store.get("steps"))
        # The ranks set out together from here.
        self._repeat(exchange.run, 1)
        seconds = [self._repeat(exchange.run, steps) / steps for _ in range(_WINDOWS)]
        exchange.verify()
        return [bus_bandwidth(exchange.bytes, ranks, each) for each in seconds]

    def facts(self) -> dict[str, str]:
        self.log.show_warnings()
        return {"backend": "nccl"} | self.log.facts()

    def _message(self) -> torch.Tensor:
        return torch.arange(self._options.size // 4, dtype=torch.int32, device=self._gpu.where)

    def _told(self, peer: int, going_on: bool | None) -> bool:
        """Whether another window follows. The sender decides, and the receiver, who passes None, is told."""
        turn = next(self._turns.setdefault(peer, count()))
        key = f"{sorted((self._gpu.position.rank, peer))}.{turn}"
        if going_on is not None:
            self._store.set(key, str(going_on))
            return going_on
        return bool(self._store.get(key) == b"True")

    def _repeat(self, operation: Callable[[], Any], times: int) -> float:
        """The seconds until the GPU has done them all."""
        began = time.perf_counter()
        for _ in range(times):
            operation()
        self._gpu.synchronize()
        return time.perf_counter() - began


def serve(calls: Connection, gpu: int, options: FabricOptions, scratch: Path) -> None:
    """Answers each call of a method with its value, or with the error to raise, until it is killed."""
    end = None
    while True:
        method, arguments = calls.recv()
        try:
            end = end or NcclEnd(gpu, options, scratch)
            calls.send(getattr(end, method)(*arguments))
        except BenchmarkFailed as error:
            calls.send(error)
        except RuntimeError as error:
            traceback.print_exc()
            if end:
                end.log.show_warnings()
            calls.send(RailBroken(str(error).strip().partition("\n")[0]))
