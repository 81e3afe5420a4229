"""The ways to start a supervisor on a node that is already ours."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hpcbench.cluster.policy import Policy
from hpcbench.cluster.system import Node
from hpcbench.launch.containers import Start, node_start

CONNECT_TIMEOUT_S = 8

# They describe the step that we are in, or the whole job, and would clash with a step of one task.
_STEP_SHAPE = re.compile(
    r"SLURM_(CPU_BIND.*|MEM_BIND.*|TRES_(PER_TASK|BIND)|NTASKS_PER_.*|GPUS(_PER_.*)?|CPUS_PER_GPU|GPU_BIND"
    r"|DISTRIBUTION|LABELIO|STD(IN|OUT|ERR)MODE)|SRUN_.*"
)


@dataclass(frozen=True)
class Route:
    argv: list[str]
    env: dict[str, str] | None = None
    # Records come back over the connection, since the node may not share the run's folder.
    mirror: bool = False
    cpus: int | None = None
    # Its host's own choice of port, for where a firewall allows only that.
    master_port: int = 0


def local_route(policy: Policy, gpus: str | None, folders: Sequence[Path], cpus: int | None = None) -> Route:
    start = node_start(policy, gpus, folders)
    # Only srun knows Pyxis.
    step = ["srun", "--overlap", "--nodes=1", "--ntasks=1", *start.srun_args] if start.srun_args else []
    return Route([*step, "bash", "-c", _script(start)], cpus=cpus)


def srun_route(node: Node, policy: Policy, gpus: str | None, folders: Sequence[Path]) -> Route:
    start = node_start(policy, gpus, folders)
    # A step inherits the job's total, unless it is asked for in the same way.
    gpu_flag = "--gpus=" if "SLURM_GPUS" in os.environ else "--gres=gpu:"
    # --overlap, since the shell that called us may be a step that holds the same CPUs.
    argv = [
        "srun",
        "--overlap",
        "--unbuffered",
        "--export=ALL",
        "--nodes=1",
        "--ntasks=1",
        f"--nodelist={node.name}",
    ]
    argv += [f"--cpus-per-task={node.cpus}"] + [f"{gpu_flag}{node.gpus}"] * bool(node.gpus)
    env = {name: value for name, value in os.environ.items() if not _STEP_SHAPE.fullmatch(name)}
    return Route(
        [*argv, *start.srun_args, *policy.srun_args, "bash", "-c", _script(start)], env, cpus=node.cpus
    )


def ssh_route(
    node: Node, port: int | None, key: str | None, policy: Policy, gpus: str | None, folders: Sequence[Path]
) -> Route:
    # Batch mode asks nothing, so an unknown host key is refused unless the user's own configuration accepts it.
    options = [
        "BatchMode=yes",
        f"ConnectTimeout={CONNECT_TIMEOUT_S}",
        "ServerAliveInterval=5",
        "ServerAliveCountMax=3",
    ]
    argv = ["ssh", "-T", *(word for option in options for word in ("-o", option))]
    for flag, value in (
        ("-F", os.environ.get("HPCBENCH_SSH_CONFIG")),
        ("-l", node.user),
        ("-p", port),
        ("-i", key),
    ):
        argv += [flag, os.path.expanduser(str(value))] if value else []
    # A login shell, since that is where `module` is defined.
    shell = ["bash", "-lc" if policy.setup else "-c", _script(node_start(policy, gpus, folders, remote=True))]
    return Route([*argv, "--", node.address, shlex.join(shell)], mirror=True)


def _script(start: Start) -> str:
    # Set-up lines must not read the supervisor's order, which waits on standard input.
    preamble = "\n".join(["{ :", *start.preamble, "} </dev/null"])
    return f"{preamble}\nexec {start.python} -m hpcbench.node"
