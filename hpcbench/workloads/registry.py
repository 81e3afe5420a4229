"""Finds a workload: `definition` in the module `builtin/<name>.py`, or `package.module:definition`."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

from hpcbench.errors import UserError, did_you_mean
from hpcbench.workloads.definition import Definition, resolve


def builtin_names() -> list[str]:
    modules = pkgutil.iter_modules([str(Path(__file__).with_name("builtin"))])
    return [module.name for module in modules if not module.name.startswith("_")]


def find(workload: str, folder: Path) -> Definition[Any]:
    """A user's module may lie in `folder`, where hpcbench was called."""
    if ":" not in workload:
        if workload not in builtin_names():
            raise UserError(f'"{workload}" is not a workload. {did_you_mean(workload, builtin_names())}')
        workload = f"hpcbench.workloads.builtin.{workload}:definition"
    elif str(folder) not in sys.path:
        sys.path.append(str(folder))
    try:
        definition = resolve(workload)
    except Exception as error:  # noqa: BLE001 - a user's module can raise anything
        raise UserError(f'"{workload}" cannot be loaded: {type(error).__name__}: {error}.') from None
    if not isinstance(definition, Definition) or (definition.build is None) == (definition.run is None):
        raise UserError(f'"{workload}" must be an hpcbench.Definition with either `build` or `run`.')
    return definition
