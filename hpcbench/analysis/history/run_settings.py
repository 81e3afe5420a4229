"""What a run ran on and with, so that a change in speed can be set beside what else changed."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from hpcbench.results.model import Results

# By its field of RunInfo.
VERSIONS = {
    "driver": "driver",
    "torch": "torch",
    "runtime": "CUDA/ROCm",
    "slurm": "Slurm",
    "kernel": "kernel",
    "hpcbench": "hpcbench",
}
_SETTINGS = (
    ("devices", "power_limit_w"),
    ("inventory/gpus", "vbios"),
    ("inventory/gpus", "ecc_mode"),
    ("inventory/adapters", "adapter_firmware"),
    ("inventory", "bios"),
    ("hosts", "cpu_model"),
    ("hosts", "cpu_governor"),
    ("hosts", "infiniband_gbit_s"),
)
# These say where a job landed, and not how it ran.
_PLACEMENT = ("SLURM_", "CUDA_VISIBLE", "HIP_VISIBLE", "ROCR_VISIBLE")
VARIABLES = "environment variables"
NOT_RECORDED = "not recorded"


def settings_of(results: Results) -> dict[str, str]:
    """By label: the versions and settings that were recorded. Where nodes disagree, the commonest is first."""
    found = {label: getattr(results.info, key) for key, label in VERSIONS.items()}
    for group, name in _SETTINGS:
        if (values := results.array(group, name)) is not None:
            reading = results.reading(name)
            found[reading.label] = ", ".join(f"{it} {reading.unit}".strip() for it in _commonest(values))
    return {label: text for label, text in found.items() if text}


def _commonest(values: np.ndarray) -> list[str]:
    if values.dtype == object:
        counts = Counter(filter(None, values.ravel().tolist()))
    else:
        numbers, times = np.unique(values[np.isfinite(values)], return_counts=True)
        counts = Counter({f"{it:g}": count for it, count in zip(numbers, times, strict=True)})
    return [text for text, _ in counts.most_common(3)]


def differences(runs: Sequence[Results]) -> dict[str, list[str]]:
    """By label: each run's value, where they are not all the same."""
    described = [{"GPU": _models(run)} | settings_of(run) for run in runs]
    labels = dict.fromkeys(label for one in described for label in one)
    table = {label: [one.get(label) or NOT_RECORDED for one in described] for label in labels}
    # An export has no environment, so nothing is known to be unset in it.
    recorded = [run.private.get("env") for run in runs]
    for name in sorted({name for env in recorded for name in env or () if not name.startswith(_PLACEMENT)}):
        values = [NOT_RECORDED if env is None else str(env.get(name, "unset")) for env in recorded]
        if len(set(values) - {NOT_RECORDED}) > 1:
            table[name] = values
    table = {label: values for label, values in table.items() if len(set(values)) > 1}
    if None in recorded:
        table[VARIABLES] = [NOT_RECORDED if env is None else "recorded" for env in recorded]
    return table


def _models(results: Results) -> str:
    return ", ".join(dict.fromkeys(row.model for row in results.rows if row.on_gpu and row.model))
