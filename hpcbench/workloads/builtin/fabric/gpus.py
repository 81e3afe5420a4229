"""Rails with GPUs: a process for each, whose NCCL is kept to the adapter nearest its GPU."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any

from hpcbench import rdma
from hpcbench.errors import BenchmarkFailed
from hpcbench.records.assignment import Assignment
from hpcbench.workloads.builtin.fabric import FabricOptions
from hpcbench.workloads.builtin.fabric.rail import PATIENCE_S, Adapter, Endpoint, RailBroken

# NCCL_IB_HCA does not steer EFA, whose link layer is "Unspecified".
_STEERABLE = ("InfiniBand", "Ethernet")
# NCCL's two channels to a peer may not fill a fast port.
_CHANNELS = "8"
# A context on a busy driver, and a communicator over thousands of GPUs.
_START_UP_S = 240.0


def gpu_ends(options: FabricOptions, assignment: Assignment, root: Path = Path("/")) -> list["GpuEnd"]:
    """A rail has the number of its GPU. Of GPUs that share an adapter, only the first drives it."""
    ends = [GpuEnd(gpu, options, assignment) for gpu in range(assignment.row.gpus_per_node)]
    with ThreadPoolExecutor(len(ends)) as threads:
        addresses = list(threads.map(GpuEnd.pci_address, ends))
    if options.pattern == "all_reduce":
        # As a training job would: on every GPU, by the paths that NCCL chooses.
        return ends
    # NCCL knows better which Slingshot adapter a GPU has, or which port where torch gives no address.
    each_has_one = any(root.glob("sys/class/cxi/*")) or any(port.active for port in rdma.ports(root))
    by_adapter: dict[object, GpuEnd] = {}
    for end, address in zip(ends, addresses, strict=True):
        port = rdma.nearest_port(address, root) if address else None
        if port and not admits(os.environ.get("NCCL_IB_HCA", ""), port.name):
            port = None
        end.keep_to(port)
        if by_adapter.setdefault(port or (end if each_has_one else None), end) is not end:
            end.close()
    return list(by_adapter.values())


def admits(setting: str, port: str) -> bool:
    """Whether the site's own NCCL_IB_HCA lets NCCL use a port such as mlx5_3:1."""
    excluding, exact = setting.startswith("^"), setting.removeprefix("^").startswith("=")
    device, _, number = port.partition(":")
    entries = [(*entry.split(":"), "") for entry in setting.lstrip("^=").split(",") if entry]
    listed = any(
        (device == name if exact else device.startswith(name)) and wanted in ("", number)
        for name, wanted, *_ in entries
    )
    return not entries or listed != excluding


class GpuEnd:
    def __init__(self, gpu: int, options: FabricOptions, assignment: Assignment) -> None:
        self.adapter = Adapter(gpu, "")
        self._node, self._duration = assignment.node, options.duration
        self._settings: dict[str, str] = {}
        # Only now, since a rail of sockets needs no torch. This process never touches a GPU, so its forks can.
        serve = import_module("hpcbench.workloads.builtin.fabric.nccl").serve
        self._calls, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("fork").Process(
            target=serve, args=(theirs, gpu, options, assignment.scratch), daemon=True
        )
        with theirs:
            self._process.start()

    def pci_address(self) -> str | None:
        try:
            return self._ask("pci_address", within=_START_UP_S)
        except RailBroken as error:
            raise BenchmarkFailed(f"GPU {self.adapter.rail} could not be opened: {error}") from None

    def keep_to(self, port: rdma.Port | None) -> None:
        rail = self.adapter.rail
        self._settings = {
            # As a host of its own, it reaches no other GPU by NVLink or memory, and borrows no other's adapter.
            "NCCL_HOSTID": f"{self._node}-rail{rail}",
            "NCCL_MNNVL_ENABLE": "0",
            "NCCL_NVLS_ENABLE": "0",
            "NCCL_NCHANNELS_PER_NET_PEER": os.environ.get("NCCL_NCHANNELS_PER_NET_PEER", _CHANNELS),
        }
        if port and port.link_layer in _STEERABLE:
            self.adapter = Adapter(rail, port.name, port.gbit_s)
            self._settings["NCCL_IB_HCA"] = f"={port.name}"

    def listen(self) -> Endpoint:
        # Only the first node's ends are ever called on, and there the job's address is their own.
        first = os.environ.get("NODE_RANK", "0") == "0"
        return self._ask("listen", os.environ.get("MASTER_ADDR", "127.0.0.1")) if first else ()

    def join(self, rank: int, ranks: int, first: Endpoint, following: Endpoint) -> None:
        self._ask(
            "join", rank, ranks, first, self._settings, within=PATIENCE_S if ranks == 2 else _START_UP_S
        )

    def send(self, peer: int) -> None:
        self._ask("send", peer)

    def receive(self, peer: int) -> float:
        return self._ask("receive", peer)

    def ping(self, peer: int) -> float:
        return self._ask("ping", peer)

    def all_reduce(self) -> list[float]:
        return self._ask("all_reduce", within=_START_UP_S)

    def facts(self) -> dict[str, str]:
        return self._ask("facts")

    def close(self) -> None:
        # A rank that is stuck in a transfer hears nothing gentler.
        self._process.kill()
        self._process.join()

    def _ask(self, method: str, *arguments: Any, within: float = PATIENCE_S) -> Any:
        try:
            self._calls.send((method, arguments))
            if not self._calls.poll(within + self._duration):
                raise RailBroken(f"{method} hung for {within + self._duration:.0f} s")
            answer = self._calls.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            raise RailBroken(
                f"its process ended with code {self._process.exitcode} during {method}"
            ) from None
        if isinstance(answer, Exception):
            raise answer
        return answer
