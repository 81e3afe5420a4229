"""Calls Slurm's commands, always with a timeout."""

import os
import subprocess
from collections.abc import Mapping

from hpcbench.errors import UserError
from hpcbench.inputs.units import parse_duration

# They change what the commands print, or which jobs they touch.
_OUTPUT_SETTINGS = ("SQUEUE_", "SACCT_", "SCANCEL_", "SCONTROL_", "SLURM_JSON", "SLURM_YAML")


class SlurmError(UserError):
    """Slurm refused, or is not there."""


class SlurmSilent(SlurmError):
    """Slurm did not answer in time, so it may or may not have acted."""


def call(*argv: str, env: Mapping[str, str] | None = None, stdin: str = "") -> str:
    environ = {
        k: v for k, v in (os.environ if env is None else env).items() if not k.startswith(_OUTPUT_SETTINGS)
    }
    # Or else long array ranges are cut short.
    environ["SLURM_BITSTR_LEN"] = "0"
    timeout = timeout_seconds()
    try:
        done = subprocess.run(
            argv,
            env=environ,
            input=stdin,
            capture_output=True,
            errors="replace",
            timeout=timeout,
            check=False,
        )
    except FileNotFoundError:
        raise SlurmError(
            f"{argv[0]} was not found. Use a Slurm login node, or `hpcbench run` here."
        ) from None
    except subprocess.TimeoutExpired:
        raise SlurmSilent(
            f"{argv[0]} did not answer within {timeout:g} s. HPCBENCH_SLURM_TIMEOUT sets how long to wait."
        ) from None
    if done.returncode:
        words = f"{done.stderr}\n{done.stdout}".strip() or f"exit code {done.returncode}"
        raise SlurmError(f"{argv[0]} refused: {words}")
    return done.stdout


def timeout_seconds() -> float:
    try:
        return parse_duration(os.environ.get("HPCBENCH_SLURM_TIMEOUT") or 60)
    except ValueError as error:
        raise UserError(f"HPCBENCH_SLURM_TIMEOUT: {error}.") from None
