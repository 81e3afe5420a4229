"""Reaches each host of a system file before anything runs, and asks it what it has."""

import json
import shutil
import socket
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from hpcbench import __version__
from hpcbench.cluster.policy import Policy
from hpcbench.cluster.system import Node, System
from hpcbench.errors import UserError
from hpcbench.launch.containers import runtime_of
from hpcbench.launch.direct.connection import Connection
from hpcbench.launch.direct.start_commands import Route, local_route, ssh_route
from hpcbench.records.order import Order, Seat

# Long enough to pull an image. A host that is down is named within ssh's own, much shorter, timeout.
DESCRIBE_TIMEOUT_S = 900


def reach(
    system: System, nodelist: Sequence[str], policy: Policy, on_cpu: bool, folders: Sequence[Path]
) -> tuple[System, dict[str, Route]]:
    """The system with what its hosts really have, main node first, and a route to each."""
    nodes = sorted(system.nodes, key=lambda node: not node.main)
    chosen = [node for node in nodes if node.usable and (not nodelist or node.name in nodelist)]
    gpus = None if on_cpu or system.arch == "cpu" else system.arch or "cuda"

    def ask(node: Node) -> tuple[Route, dict[str, Any]] | str:
        return _first_answer(node, _routes(node, system, policy, gpus, folders))

    with ThreadPoolExecutor(32) as pool:
        answers = dict(zip((node.name for node in chosen), pool.map(ask, chosen), strict=True))
    if problems := [answer for answer in answers.values() if isinstance(answer, str)]:
        raise UserError(*problems)
    reached = {name: answer for name, answer in answers.items() if not isinstance(answer, str)}
    nodes = [_with_facts(node, reached[node.name][1]) if node.name in reached else node for node in nodes]
    arch = system.arch or next((found["arch"] for _, found in reached.values()), None)
    return system.model_copy(update={"nodes": tuple(nodes), "arch": arch}), {
        n: r for n, (r, _) in reached.items()
    }


def _with_facts(node: Node, found: dict[str, Any]) -> Node:
    """What the file states stands, so that a GPU that has gone missing is a failure."""
    stated = node.model_dump(exclude_unset=True, exclude_none=True)
    return Node.model_validate(found["node"] | stated)


def _routes(
    node: Node, system: System, policy: Policy, gpus: str | None, folders: Sequence[Path]
) -> list[Route]:
    in_image = policy
    if system.docker_image and not policy.container.image:
        runtime = policy.container.runtime or "docker"
        in_image = policy.with_flags(container={"image": system.docker_image, "runtime": runtime})
    if _is_this_machine(node):
        # milabench's users start it inside the image on the main node, where there is no Docker.
        usable = in_image if shutil.which(runtime_of(in_image.container)) else policy
        return [
            replace(
                local_route(usable, gpus, folders), mirror=True, master_port=(node.main and node.port) or 0
            )
        ]
    # To milabench, `port` is where the main node's ranks meet. Many write their SSH port there.
    ports = [node.sshport] if node.sshport else [None, node.port] if node.main else [node.port, None]
    key = node.sshkey or system.sshkey
    return [
        replace(
            ssh_route(node, port, key, in_image, gpus, folders),
            master_port=(node.port or 0) if node.main and port != node.port else 0,
        )
        for port in dict.fromkeys(ports)
    ]


def _is_this_machine(node: Node) -> bool:
    if node.sshport or (node.port and not node.main):
        return False
    own = {address.address for addresses in psutil.net_if_addrs().values() for address in addresses}
    with suppress(OSError):
        return any(found[4][0] in own for found in socket.getaddrinfo(node.address, None))
    return False


def _first_answer(node: Node, routes: list[Route]) -> tuple[Route, dict[str, Any]] | str:
    """A route that works and the host's description, or else the problem."""
    problems = []
    for route in routes:
        found = _describe(node, route)
        if isinstance(found, dict) and found["hpcbench"] != __version__:
            return (
                f"{node.name} has hpcbench {found['hpcbench']}, and this is {__version__}. Use one version."
            )
        if isinstance(found, dict):
            return route, found
        problems.append(found)
        if "refused" not in found:
            break
    return f"{node.name} ({node.address}): {problems[-1]}"


def _describe(node: Node, route: Route) -> dict[str, Any] | str:
    with tempfile.TemporaryDirectory(prefix="hpcbench-") as folder:
        order = Order(kind="describe", run=Path(folder), folder=Path(), data_dir=Path())
        connection = Connection(route, order, Seat(node=node.name, hosts=(node.name,), job_id=""))
        give_up = time.monotonic() + DESCRIBE_TIMEOUT_S
        while connection.tend() and time.monotonic() < give_up:
            time.sleep(0.1)
        connection.kill()
        if file := next(Path(folder).glob("descriptions/*.json"), None):
            return dict(json.loads(file.read_bytes()))
    words = connection.last_words.removesuffix(".")
    if "Host key verification failed" in words:
        return f"{words}. Check its key and accept it with one `ssh {node.address}`."
    if connection.dropped:
        return f"cannot be reached: {words}."
    return f"cannot start hpcbench: {words}. Install it there, and name its `python` in policy.yaml."
