"""PyPI's dlio_benchmark 2.0.0, in an environment of its own."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

_STEPS = (
    # Its own list of requirements asks for NVIDIA DALI, which only its DALI loaders use.
    ["--no-deps", "dlio_benchmark==2.0.0", "pydftracer==1.0.2"],
    ["mpich", "mpi4py", "hydra-core", "tensorflow-cpu", "pandas"],
)


class Dlio:
    def __init__(self) -> None:
        self.home = Path(os.environ.get("HPCBENCH_DLIO_VENV", ".venv-dlio")).absolute()
        self.python = self.home / "bin" / "python"
        if not (self.home / "ready").exists():
            self._install()

    def _install(self) -> None:
        print(f"Installing dlio_benchmark 2.0.0 into {self.home}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", self.home], check=True)
        # It borrows this environment's torch, and installs nothing into it.
        packages = next(self.home.glob("lib/python*/site-packages"))
        (packages / "shared.pth").write_text(sysconfig.get_path("purelib") + "\n")
        for step in _STEPS:
            subprocess.run(
                [self.python, "-m", "pip", "install", "--quiet", "--no-warn-conflicts", *step], check=True
            )
        # DLIO calls this tool of DALI's for an index that its TensorFlow loader never opens.
        indexer = self.home / "bin" / "tfrecord2idx"
        indexer.write_text('#!/bin/sh\n: > "$2"\n')
        indexer.chmod(0o755)
        (self.home / "ready").touch()

    def cpu_seconds(self, arguments: list[str], folder: str) -> dict[str, float]:
        """Of the phases `initialize`, which generates, and `run`."""
        environment = os.environ | {
            "PATH": f"{self.home / 'bin'}:{os.environ['PATH']}",
            "OMP_NUM_THREADS": "1",
            "FI_PROVIDER": "shm",
            "UCX_TLS": "self,sm",
        }
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        argv = [self.python, Path(__file__).with_name("_dlio_run_phase.py").absolute(), *arguments]
        done = subprocess.run(argv, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"DLIO exited with {done.returncode}:\n{done.stderr[-3000:]}")
        return {name: float(text) for name, text in re.findall(r"(\w+)_cpu_seconds=(\S+)", done.stdout)}
