"""policy.yaml: what a site demands of a job. hpcbench never writes it."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from hpcbench.inputs.strict import Count, Duration, Environment, Strict, Words, validate
from hpcbench.inputs.yaml_text import DELETE, read_mapping

# The plan would not match its jobs, or the jobs could not be found, with these changed.
_RESERVED = re.compile(r"array|partition|node(s|list|file)|ntasks.*|wrap|wait|test-only|quiet")


def _one_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError("must be one line of printable text")
    return text


def _dashed(value: Any) -> Any:
    return value.strip().lstrip("-").replace("_", "-").lower() if isinstance(value, str) else value


Line = Annotated[str, AfterValidator(_one_line)]


class Container(Strict):
    image: Annotated[Line, Field(pattern=r"^[^-]")] | None = None
    # Where unset, the image's name decides.
    runtime: Literal["apptainer", "singularity", "pyxis", "podman", "docker"] | None = None
    # The interpreter inside the image, which must have hpcbench.
    python: Line = "python3"
    # Beside the base, data and current folders, which are always mounted: PATH or HOST:INSIDE[:ro].
    mounts: Words = ()
    # More options for the runtime.
    args: Words = ()


class Policy(Strict):
    partition: Line | None = None
    account: Line | None = None
    qos: Line | None = None
    reservation: Line | None = None
    constraint: Line | None = None
    exclusive: bool = True
    # Off, since Slurm would rerun a job whose node died, and so hide the death.
    requeue: bool = False
    gpu_flag: Annotated[Literal["gres", "gpus-per-node", "gpus", "none"], BeforeValidator(_dashed)] = "gres"
    gpu_typed: bool = False
    memory_flag: Annotated[Literal["per-node", "per-cpu", "per-gpu", "none"], BeforeValidator(_dashed)] = (
        "per-node"
    )
    # Limits that a QoS or an account sets, and that the partition does not show.
    max_time: Duration | None = None
    max_queued: Count | None = None
    max_running: Count | None = None
    max_array_size: Annotated[int, Field(ge=0)] | None = None
    # Shell lines, run as they are before each job.
    setup: Words = ()
    env: Environment = Field(default_factory=dict)
    python: Line | None = None
    container: Container = Container()
    # A value adds or replaces an option, true gives a bare one, and false or null removes one.
    sbatch: dict[str, bool | Line] = Field(default_factory=dict)
    srun_args: Words = ()
    # Where the ranks meet: a name in which {node} stands for the first node, such as "{node}-ib".
    master_addr: Line | None = None
    rendezvous_timeout: Duration = 120.0
    # How long --wait leaves a job pending, at the least, once a node that it needs is out of service.
    give_up_after: Duration = 600.0

    @field_validator("container", mode="before")
    @classmethod
    def _image_alone(cls, value: Any) -> Any:
        return {"image": value} if value is None or isinstance(value, str) else value

    @field_validator("env", "sbatch", mode="before")
    @classmethod
    def _empty_section(cls, value: Any) -> Any:
        return {} if value is None else value

    @field_validator("setup", mode="before")
    @classmethod
    def _shell_lines(cls, value: Any) -> Any:
        if isinstance(value, list) and any(isinstance(line, dict) for line in value):
            raise ValueError('a line that holds ": " must be quoted')
        return value

    @field_validator("sbatch", mode="before")
    @classmethod
    def _sbatch_options(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        options: dict[str, Any] = {}
        for key, setting in value.items():
            name = _dashed(key)
            if not re.fullmatch(r"[a-z][a-z0-9-]+", name):
                raise ValueError(f'"{key}" is not a long option of sbatch. Write it like `mail-type: END`')
            # Without it, Slurm starts one task on each node all the same.
            harmless = name == "ntasks-per-node" and str(setting).lower() in ("none", "false", "1", DELETE)
            if (_RESERVED.fullmatch(name) and not harmless) or name in options:
                raise ValueError(
                    f'"{key}" is {"given twice" if name in options else "not to be set under sbatch"}'
                )
            switches = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
            options[name] = (
                False if setting in (None, DELETE) else switches.get(str(setting).lower(), setting)
            )
        return options

    @property
    def shares_nodes(self) -> bool:
        exclusive = self.sbatch.get("exclusive", self.exclusive)
        return exclusive is not True

    @property
    def one_thread_per_core(self) -> bool:
        return self.sbatch.get("hint") == "nomultithread" or self.sbatch.get("threads-per-core") == "1"

    def with_flags(self, **flags: Any) -> "Policy":
        """A flag beats the file, whether the file sets it as a key or under `sbatch`."""
        given = {name: value for name, value in flags.items() if value is not None}
        sbatch = {name: value for name, value in self.sbatch.items() if name not in given}
        if "container" in given:
            given["container"] = self.container.model_dump() | given["container"]
        return validate(Policy, self.model_dump() | given | {"sbatch": sbatch}, "the command line")


def read_policy(path: Path) -> Policy:
    document = read_mapping(path)
    if list(document) == ["policy"]:
        document = document["policy"] or {}
    return validate(Policy, document, str(path))
