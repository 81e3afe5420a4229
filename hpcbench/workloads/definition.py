"""What the login node knows of a workload, without torch."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Generic, Literal, Protocol, Self, TypeVar

from hpcbench.inputs.strict import Options as Options
from hpcbench.records.manifest import Law, Row
from hpcbench.records.readings import Curve as Curve
from hpcbench.records.readings import Reading as Reading
from hpcbench.workloads.identity import Later as Later

Plan = Literal["per_gpu", "per_node", "multinode"]


class GraphOptions(Options):
    """The options of a workload whose step can be replayed as a CUDA graph."""

    # `auto` is settled when the suite is read, so results hold only true or false.
    graph: Later[bool | Literal["auto"]] = False

    @property
    def suits_a_graph(self) -> bool:
        """Whether a replay of these options' step is known to be right, and faster."""
        return False

    def settled(self, plan: Plan, tiny: bool) -> Self:
        if self.graph != "auto":
            return self
        return self.model_copy(update={"graph": self.suits_a_graph and plan == "per_gpu" and not tiny})


@dataclass(frozen=True)
class Place:
    """Where a benchmark will run. Relative paths in options start from `folder`."""

    benchmark: str
    data_dir: Path
    folder: Path
    nodes: int = 1
    gpus_per_node: int = 0
    tiny: bool = False
    plan: Plan = "per_gpu"

    @property
    def ranks(self) -> int:
        """The processes that work together in one job, at one for each GPU."""
        return 1 if self.plan == "per_gpu" else self.nodes * max(self.gpus_per_node, 1)

    @classmethod
    def of(cls, row: Row, data_dir: Path, folder: Path) -> "Place":
        return cls(row.benchmark, data_dir, folder, row.nodes, row.gpus_per_node, row.tiny, row.plan)


@dataclass(frozen=True)
class Needs:
    """What one process needs. The planner multiplies by the processes on a node."""

    cpus: int = 4
    memory_mib: int = 8192
    # required: skipped at full size without a GPU. optional: uses those there are. none: asks for none.
    gpu: Literal["required", "optional", "none"] = "required"
    # What torch's allocator peaks at, so that `submit` can warn about a card that is too small.
    gpu_memory_mib: int | None = None
    # Skipped when the job has fewer ranks.
    min_ranks: int = 1
    # The deadline where the suite sets no max_duration.
    seconds: float | None = None
    # Written while it runs, beside its dataset.
    written_bytes: int = 0
    # Such benchmarks run one at a time, since they share a file system.
    alone: bool = False
    # With `alone`: under --each-node every node runs it, this many at a time. Unset, it runs once.
    at_once: int | None = None
    # `gpu_memory_mib` at a batch of 1. Where it is stated, a row that cannot fit the card is skipped.
    least_gpu_memory_mib: int | None = None
    # Why it cannot run in this place. The row is then skipped.
    obstacle: str | None = None
    # The variables in which it finds its keys. They are refused under `env`, which is stored.
    secrets: tuple[str, ...] = ()
    # The stated GPU memory over what its tensors take. The allocator can give the rest up, so that skips no row.
    gpu_memory_slack: float = 1.0


@dataclass(frozen=True)
class Scaling:
    """What a job's rate should do on more nodes."""

    law: Law = "nodes"
    # What the rate should be in proportion to, where that is not the job's ranks.
    load: int | None = None


class Data(Protocol):
    """Files that a benchmark needs before it runs."""

    @property
    def needs_network(self) -> bool:
        """Such data is fetched on the login node; the rest is generated in a job."""

    def missing_bytes(self) -> int:
        """0 when the data is ready."""

    def generate(self, advance: Callable[[int], None], workers: int) -> None:
        """Makes what is missing, and tells `advance` of each batch of bytes."""

    def remove(self) -> int:
        """Removes only what hpcbench made, and returns the bytes freed."""


Opts = TypeVar("Opts", bound=Options)


@dataclass(frozen=True, kw_only=True)
class Definition(Generic[Opts]):
    """`build` and `run` may be "module:function", which keeps torch off the login node."""

    options: type[Opts]
    unit: str | Callable[[Opts], str]
    # (options, device) -> Step, which the one timing loop measures.
    build: str | Callable[..., Any] | None = None
    # (options, assignment, channel) -> None, for a workload that is more than one step. It sends its result.
    run: str | Callable[..., None] | None = None
    # One sentence on what it measures.
    summary: str = ""
    # Raise it when a change to the code changes the speed.
    version: int = 1
    plans: tuple[Plan, ...] = ("per_gpu", "per_node", "multinode")
    tiny: Callable[[Opts], Opts] = lambda options: options
    needs: Callable[[Opts, Place], Needs] = lambda options, place: Needs()
    data: Callable[[Opts, Place], Data | None] = lambda options, place: None
    parameters: Callable[[Opts], int | None] = lambda options: None
    # Options that do not affect speed, such as folders, by dotted path. They stay out of the fingerprint.
    incidental: tuple[str, ...] = ()
    # It starts another program: one for each GPU under per_gpu, and one for each node otherwise.
    external: bool = False
    # False where it has no rate, and passes by ending well. It then sends a result with `perf` 0.
    rated: Callable[[Opts], bool] = lambda options: True
    # What its own metrics, facts and curves mean. Those that it does not declare are kept too, without units.
    readings: tuple[Reading, ...] | Callable[[Opts], tuple[Reading, ...]] = ()
    curves: tuple[Curve, ...] | Callable[[Opts], tuple[Curve, ...]] = ()
    scaling: Callable[[Opts, Place], Scaling | None] = lambda options, place: None
    # By reading, the least that every node must reach. `check` holds it with no reference.
    floors: Callable[[Opts], dict[str, float]] = lambda options: {}

    def unit_of(self, options: Opts) -> str:
        return self.unit if isinstance(self.unit, str) else self.unit(options)

    def meaning(self, options: Opts, place: Place) -> dict[str, Any]:
        """The fields of a Row that say what its numbers mean."""
        scaling = self.scaling(options, place)
        return {
            "rated": self.rated(options),
            "readings": self.readings(options) if callable(self.readings) else self.readings,
            "curves": self.curves(options) if callable(self.curves) else self.curves,
            "scaling": scaling and scaling.law,
            "load": scaling and scaling.load,
            "floors": self.floors(options),
        }


def resolve(target: str | Callable[..., Any]) -> Any:
    if not isinstance(target, str):
        return target
    module, _, name = target.partition(":")
    return getattr(import_module(module), name)
