"""The groups of flags that say what to run, and under which rules. Each becomes one argument."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import click

from hpcbench import console
from hpcbench.cli.common import from_milabench
from hpcbench.cluster import hostlist
from hpcbench.cluster.policy import Policy, read_policy
from hpcbench.cluster.system import System, read_system
from hpcbench.errors import UserError
from hpcbench.files import typed_path
from hpcbench.inputs.units import parse_memory_mib
from hpcbench.plan.request import Request
from hpcbench.records.run_folder import Base
from hpcbench.suite.entry import Benchmark
from hpcbench.suite.layers import find_suite
from hpcbench.suite.loading import load_suite

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
FILE = click.Path(path_type=Path, dir_okay=False, readable=False)


def _group(argument: str, holder: Any, *options: Decorator) -> Decorator:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(**values: Any) -> Any:
            group = holder(**{field.name: values.pop(field.name, None) for field in fields(holder)})
            return function(**values, **{argument: group})

        decorated: Callable[..., Any] = call
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


def _words(**flags: Any) -> list[str]:
    """Flags as they would be typed."""
    words = []
    for name, given in flags.items():
        flag = "--" + name.replace("_", "-")
        for value in given if isinstance(given, tuple) else [given]:
            if value is not None and value is not False:
                words += (
                    [flag]
                    if value is True
                    else [flag, str(value.absolute() if isinstance(value, Path) else value)]
                )
    return words


@dataclass(frozen=True)
class SuiteFlags:
    config: str | None
    overrides: tuple[Path, ...]
    settings: tuple[str, ...]
    select: tuple[str, ...]
    exclude: tuple[str, ...]
    tiny: bool

    def load(self, default: str = "standard") -> list[Benchmark]:
        given = {name: value for name, value in vars(self).items() if name != "config"}
        return load_suite(self.config or default, **given)

    def name(self, default: str = "standard") -> str:
        """A built-in name, or a path that holds from any folder."""
        config = self.config or default
        return str(Path(config).absolute()) if find_suite(config) == Path(config) else config

    def words(self) -> list[str]:
        return _words(
            overrides=self.overrides,
            set=self.settings,
            select=self.select,
            exclude=self.exclude,
            tiny=self.tiny,
        )


suite_flags = _group(
    "suite",
    SuiteFlags,
    click.option(
        "--config",
        metavar="NAME|FILE",
        envvar="HPCBENCH_CONFIG",
        help="A built-in suite (standard, smoke, hardware, acceptance, storage) or a file.  [HPCBENCH_CONFIG]",
    ),
    click.option("--overrides", type=FILE, multiple=True, help="A file to merge over the suite."),
    click.option("--set", "settings", metavar="A.B=VALUE", multiple=True, help="Set one value of the suite."),
    click.option(
        "--select", metavar="TERMS", multiple=True, help="Names, groups, tags or globs, with commas."
    ),
    click.option("--exclude", metavar="TERMS", multiple=True, help="Leave these out."),
    click.option(
        "--tiny", is_flag=True, help="Shrink each benchmark to seconds on one core, to test the set-up."
    ),
)


@dataclass(frozen=True)
class PolicyFlags:
    policy_file: Path | None
    container: str | None
    account: str | None
    qos: str | None
    reservation: str | None
    constraint: str | None
    exclusive: bool | None

    def load(self, otherwise: Policy | None = None) -> Policy:
        """`otherwise` stands in for ./policy.yaml."""
        policy = read_policy(self.policy_file) if self.policy_file else otherwise
        if policy is None and Path("policy.yaml").exists():
            console.note("using ./policy.yaml.")
            policy = read_policy(Path("policy.yaml"))
        flags = {name: value for name, value in vars(self).items() if name != "policy_file"}
        return (policy or Policy()).with_flags(
            **flags | {"container": self.container and {"image": self.container}}
        )

    def words(self) -> list[str]:
        flags = {name: value for name, value in vars(self).items() if name != "policy_file"}
        return _words(policy=self.policy_file, **flags, no_exclusive=self.exclusive is False)


_anywhere = (
    click.option(
        "--policy",
        "policy_file",
        type=FILE,
        envvar="HPCBENCH_POLICY",
        help="What the site demands.  [HPCBENCH_POLICY; default: ./policy.yaml, if there]",
    ),
    click.option("--container", metavar="IMAGE", help="Run under Apptainer, Pyxis, Podman or Docker."),
)
policy_flags = _group("site", PolicyFlags, *_anywhere)
slurm_policy_flags = _group(
    "site",
    PolicyFlags,
    *_anywhere,
    *(
        click.option(f"--{name}", metavar="NAME", help="As for sbatch.")
        for name in ("account", "qos", "reservation")
    ),
    click.option("--constraint", metavar="FEATURES", help="As for sbatch."),
    click.option("--exclusive/--no-exclusive", default=None, help="Hold whole nodes.  [default: exclusive]"),
)


@dataclass(frozen=True)
class PlanFlags:
    system_file: Path | None
    nodelist: str | None
    gpus: int | None
    device: str | None
    repeat: int | None
    auto_batch: bool | None
    gpu_memory: str | None
    profile: bool | None
    data_dir: Path | None

    def system(self) -> System | None:
        path = self.system_file or from_milabench("MILABENCH_SYSTEM", "HPCBENCH_SYSTEM")
        return read_system(Path(path)) if path else None

    def request(self, base: Base, policy: Policy, **more: Any) -> Request:
        sizer = "" if self.auto_batch else from_milabench("MILABENCH_SIZER_AUTO", "--auto-batch") or ""
        if sizer.lower() not in ("", "0", "false", "no", "off", "1", "true", "yes", "on"):
            raise UserError(f'MILABENCH_SIZER_AUTO should be true or false, not "{sizer}".')
        memory = self.gpu_memory or from_milabench("MILABENCH_SIZER_CAPACITY", "--gpu-memory")
        try:
            memory_mib = parse_memory_mib(memory) if memory else None
        except ValueError as error:
            raise UserError(
                f"{'--gpu-memory' if self.gpu_memory else 'MILABENCH_SIZER_CAPACITY'}: {error}."
            ) from None
        if self.nodelist is not None and not hostlist.expand(self.nodelist):
            raise UserError("--nodelist names no node.")
        return Request(
            policy=policy,
            nodelist=tuple(hostlist.expand(self.nodelist or "")),
            gpus=self.gpus,
            on_cpu=self.device == "cpu",
            repeat=self.repeat or 1,
            auto_batch=bool(self.auto_batch) or sizer.lower() in ("1", "true", "yes", "on"),
            gpu_memory_mib=memory_mib,
            profile=bool(self.profile),
            folder=Path(os.getcwd()),
            data_dir=data_folder(base, self.data_dir),
            **more,
        )

    def words(self) -> list[str]:
        return _words(**{k: v for k, v in vars(self).items() if k not in ("system_file", "nodelist")})


def data_folder(base: Base, given: Path | None) -> Path:
    return typed_path(given).resolve() if given else base.data


data_dir_option = click.option(
    "--data-dir",
    type=click.Path(path_type=Path, file_okay=False),
    envvar="HPCBENCH_DATA_DIR",
    help="Where datasets lie: the file system under test.  [HPCBENCH_DATA_DIR; default: <base>/data]",
)
yes_option = click.option("--yes", "-y", is_flag=True, help="Go ahead above 100 GPU-hours or 100 GB.")
partition_option = click.option("--partition", "-p", metavar="NAME", help="[default: Slurm's default]")
_nodes = (
    click.option(
        "--system",
        "system_file",
        type=FILE,
        envvar="HPCBENCH_SYSTEM",
        help="A system.yaml.  [HPCBENCH_SYSTEM]",
    ),
    click.option("--nodelist", "-w", metavar="HOSTS", help="Use only these nodes, such as gpu[01-04]."),
    click.option(
        "--gpus", type=click.IntRange(0, 1024), metavar="N", help="GPUs on each node.  [default: all]"
    ),
    click.option(
        "--device", type=click.Choice(["cpu"], case_sensitive=False), help="Rehearse: compute on the CPU."
    ),
)
node_flags = _group("planning", PlanFlags, *_nodes)
plan_flags = _group(
    "planning",
    PlanFlags,
    *_nodes,
    click.option("--repeat", type=click.IntRange(min=1), metavar="N", help="Run everything N times."),
    click.option("--auto-batch", is_flag=True, help="Find a batch size that fits the GPU."),
    click.option("--gpu-memory", metavar="SIZE", help="Cap each GPU's memory, such as 40GiB."),
    click.option("--profile", is_flag=True, help="Save a torch.profiler trace of a few extra steps."),
    data_dir_option,
)
run_name_option = click.option("--run-name", metavar="NAME", help="[default: the time and the suite]")
