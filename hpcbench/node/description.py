"""What a node has, as it sees itself."""

import json
import os
import socket
import subprocess
import sys
from typing import Any

import psutil

from hpcbench import __version__
from hpcbench.node import environment, probes

_ASK_TORCH = """
import json, torch
print(json.dumps({"torch": torch.__version__, "torch_gpus": torch.cuda.device_count() * torch.cuda.is_available()}))
"""


def host_name() -> str:
    return socket.gethostname().partition(".")[0] or "localhost"


def describe(with_torch: bool = False) -> dict[str, Any]:
    env = environment.for_workers(os.environ, 1, {})
    gpus = probes.visible_gpus(env)
    description = {
        "hpcbench": __version__,
        "arch": gpus[0].vendor if gpus else "cpu",
        "node": {
            "cpus": environment.usable_cpus(None),
            "memory_mib": psutil.virtual_memory().total // 2**20,
            "gpus": len(gpus),
            "gpu_types": tuple(sorted({gpu.name.lower().replace(" ", "_") for gpu in gpus if gpu.name})),
            "gpu_memory_mib": min((int(gpu.memory_mib) for gpu in gpus if gpu.memory_mib), default=None),
        },
    }
    return description | (_ask_torch(env) if with_torch else {})


def _ask_torch(env: dict[str, str]) -> dict[str, Any]:
    try:
        argv = [sys.executable, "-P", "-c", _ASK_TORCH]
        done = subprocess.run(argv, env=env, capture_output=True, errors="replace", timeout=50, check=False)
    except subprocess.TimeoutExpired:
        return {"torch_error": "importing it took over 50 s"}
    if done.returncode:
        return {"torch_error": done.stderr.strip().rpartition("\n")[2]}
    return dict(json.loads(done.stdout.splitlines()[-1]))
