"""What a healthy card of each common model reaches, as others have measured it.

Where sources differ, the lower figure stands. Names match whole, so a MIG slice or an unlisted card has none.
"""

from dataclasses import dataclass, replace
from typing import Any

from hpcbench.results.model import RowResult

SOURCES = {
    "gpu-fryer": "huggingface/gpu-fryer, README.md: a sustained product of two 8192-square matrices",
    "ml-engineering": "stas00/ml-engineering, compute/accelerator/README.md and network/README.md",
    "milabench": "mila-iqia/milabench: its published reports of 8192-square products on A100s",
    "DCGM": "NVIDIA/DCGM, nvvs/diag-skus.yaml.in: the readings behind its memory bandwidth floors",
    "Azure": "Azure/azurehpc-health-checks, conf/: the least that it accepts of one card or node",
}


@dataclass(frozen=True)
class Healthy:
    # TFLOP/s or GB/s.
    rate: float
    source: str


def _from(source: str, **rates: float) -> dict[str, Healthy]:
    return {test: Healthy(rate, source) for test, rate in rates.items()}


def _best_shape(**rates: float) -> dict[str, Healthy]:
    """The source searched for the fastest shape. Where both are known, a sustained square reaches 85% of it or more."""
    return _from("ml-engineering", **{test: 0.85 * rate for test, rate in rates.items()})


_GEN3, _GEN4, _GEN5 = (_from("Azure", host=rate) for rate in (9, 21, 48))
_V100 = _GEN3 | _from("gpu-fryer", fp32=14) | _from("DCGM", memory=810)
_A100 = _GEN4 | _from("milabench", fp32=18.9)
_A100_SXM = _A100 | _from("gpu-fryer", tf32=130, bf16=270) | _from("Azure", all_reduce=228)
_HOPPER = _from("gpu-fryer", tf32=373, bf16=730) | _best_shape(fp8=1402.6)
_HOPPER_SXM = _HOPPER | _GEN5 | _from("ml-engineering", all_reduce=464)
_MI300X = _GEN5 | _from("ml-engineering", bf16=450, all_reduce=313)

# A card without a figure of its own has that of the one with the same chip, power and memory.
# `host` is a copy to or from the host by one card alone, and `all_reduce` the bus bandwidth among eight.
HEALTHY: dict[str, dict[str, Healthy]] = {
    "Tesla V100-SXM2-16GB": _V100,
    "Tesla V100-SXM2-32GB": _V100,
    "Tesla V100-PCIE-16GB": _GEN3 | _from("DCGM", memory=810),
    "NVIDIA A100-SXM4-40GB": _A100_SXM | _from("DCGM", memory=1293),
    "NVIDIA A100-SXM4-80GB": _A100_SXM | _from("DCGM", memory=1564),
    "NVIDIA A100-PCIE-40GB": _GEN4 | _from("gpu-fryer", tf32=106, bf16=224) | _from("DCGM", memory=1293),
    "NVIDIA A100 80GB PCIe": _A100 | _from("gpu-fryer", tf32=106, bf16=224) | _from("DCGM", memory=1495),
    "NVIDIA A40": _GEN4 | _from("DCGM", memory=565),
    "NVIDIA L40S": _GEN4 | _from("DCGM", memory=700),
    "NVIDIA H100 80GB HBM3": _HOPPER_SXM | _from("DCGM", memory=2540),
    "NVIDIA H100 NVL": _GEN5 | _from("DCGM", memory=2725),
    "NVIDIA H200": _HOPPER_SXM | _from("DCGM", memory=3110),
    "NVIDIA GH200 480GB": _from("gpu-fryer", tf32=363, bf16=705) | _best_shape(fp8=1535),
    "NVIDIA B200": _GEN5
    | _best_shape(bf16=1745, fp8=3432.5)
    | _from("DCGM", memory=5430)
    | _from("ml-engineering", all_reduce=682),
    "NVIDIA GB200": _from("gpu-fryer", tf32=790, bf16=1550) | _best_shape(fp8=3615.6),
    "AMD Instinct MI300X": _MI300X,
    "AMD Instinct MI300X OAM": _MI300X,
}

# fp16 runs on the same units as bf16, and draws more power: milabench's A100s give 94% to 99% of bf16.
_FP16_OF_BF16 = 0.94
_COPIES = {"device": "memory", "host_to_device": "host", "device_to_host": "host"}


def _at_least(settings: dict[str, Any], size: int) -> bool:
    return isinstance(own := settings.get("size"), int) and own >= size


def floor_test(row: RowResult) -> str | None:
    """Which of the table's tests a row is. It must be hpcbench's own, at full size, on whole GPUs."""
    if not row.on_gpu or {"tiny", "cpu", "imported"} & set(row.flags) or "MIG" in row.model:
        return None
    if row.workload not in ("matmul", "memory_copy", "collective") or row.varies_env:
        return None
    settings = row.settings
    if row.workload == "matmul":
        # Other sizes leave the tensor cores' tiles part empty.
        return (
            str(settings.get("precision", "matmul"))
            if _at_least(settings, 8192) and not settings["size"] % 256
            else None
        )
    if not _at_least(settings, 2**30):
        return None
    if row.workload == "memory_copy":
        return _COPIES.get(str(settings.get("path")))
    return "all_reduce" if settings.get("operation") == "all_reduce" and row.node_count == 1 else None


def healthy_rate(row: RowResult) -> Healthy | None:
    test, card = floor_test(row), HEALTHY.get(row.model, {})
    if test == "fp16" and (bf16 := card.get("bf16")):
        return replace(bf16, rate=_FP16_OF_BF16 * bf16.rate)
    if test == "host" and row.slots > 1 and (alone := card.get("host")):
        # All of a node's GPUs copy at once, and two commonly share a PCIe switch.
        return replace(alone, rate=alone.rate / 2)
    return card.get(test or "") if test != "all_reduce" or row.slots == 8 else None


def is_rehearsal(row: RowResult) -> bool:
    return "tiny" in row.flags or "cpu" in row.flags


def depends_on_wiring(row: RowResult) -> bool:
    """Whether a GPU's rate depends on its slot: on the PCIe switch that it shares, or on a bridge to the next."""
    return row.workload == "memory_copy" and row.settings.get("path") != "device"
