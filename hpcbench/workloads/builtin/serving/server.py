"""Continuous batching: a request takes a free slot between two decoding steps, and leaves it when done."""

import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate
from random import Random
from typing import Any, Protocol

import numpy as np


class Decoding(Protocol):
    slots: int

    def prefill(self, slot: int, prompt: Any) -> Any: ...

    def decode(self, slots: int) -> Any: ...


@dataclass
class Request:
    prompt: Any
    # The tokens that it wants: two or more.
    length: int
    # These times count from the start of serving.
    arrival: float = 0.0
    first_token_at: float = 0.0
    last_token_at: float = 0.0
    tokens: list[int] = field(default_factory=list)


class Server:
    def __init__(self, engine: Decoding, clock: Any = time) -> None:
        self._engine, self._clock = engine, clock
        self._running: dict[int, Request] = {}
        self._began = clock.perf_counter()

    @property
    def has_room(self) -> bool:
        return len(self._running) < self._engine.slots

    def admit(self, request: Request) -> None:
        # The lowest slot, since a step takes every slot up to the highest in use.
        slot = next(slot for slot in range(self._engine.slots) if slot not in self._running)
        request.tokens.append(int(self._engine.prefill(slot, request.prompt)))
        request.first_token_at = self._now()
        self._running[slot] = request

    def step(self) -> None:
        """Gives every running request one more token."""
        tokens = self._engine.decode(max(self._running) + 1).tolist()
        for slot, request in list(self._running.items()):
            request.tokens.append(tokens[slot])
            if len(request.tokens) == request.length:
                self._running.pop(slot).last_token_at = self._now()

    def serve(self, requests: Iterable[Request]) -> None:
        """In real time. A request arrives when it is due, however far behind the server is."""
        waiting = deque(requests)
        self._began = self._clock.perf_counter()
        while waiting or self._running:
            if waiting and self.has_room and waiting[0].arrival <= self._now():
                self.admit(waiting.popleft())
            elif self._running:
                self.step()
            else:
                self._clock.sleep(max(0.0, waiting[0].arrival - self._now()))

    def _now(self) -> float:
        return float(self._clock.perf_counter() - self._began)


def poisson_arrivals(count: int, per_second: float) -> list[float]:
    """The same on every GPU and in every run. They are stretched so that their mean rate is the one asked for."""
    random = Random(0)
    times = list(accumulate(random.expovariate(1) for _ in range(count)))
    return [each / times[-1] * count / per_second for each in times]


def latencies(served: list[Request]) -> dict[str, float]:
    """The time to the first token runs from a request's arrival, so it holds the wait for a slot."""
    seconds = {
        "ttft": [each.first_token_at - each.arrival for each in served],
        "tpot": [(each.last_token_at - each.first_token_at) / (each.length - 1) for each in served],
    }
    return {
        f"{name}_p{rank}_s": float(np.percentile(values, rank))
        for name, values in seconds.items()
        for rank in (50, 99)
    }
