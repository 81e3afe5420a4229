"""What an acceptance was begun with. A later call need not repeat it, and may not change the work."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hpcbench.errors import UserError
from hpcbench.operations.choices import Choices, PolicyChoice
from hpcbench.operations.opening import is_file
from hpcbench.records.journal import Journal
from hpcbench.records.run_folder import Base

# Where the nodes are, and how Slurm lets us at them.
_MAY_CHANGE = {"nodelist", "system", *PolicyChoice.model_fields}


@dataclass(frozen=True)
class Settings:
    partition: str | None
    choices: Choices
    references: tuple[str, ...]
    # Relative paths in the suite start here.
    folder: str

    def stored(self) -> dict[str, Any]:
        return {
            "partition": self.partition,
            "choices": self.choices.stored(),
            "references": list(self.references),
            "folder": self.folder,
        }


def settle(
    base: Base, journal: Journal, partition: str | None, choices: Choices, references: Sequence[str]
) -> Settings:
    """This call's settings over the stored ones. Nothing is written."""
    named = tuple(os.path.abspath(name) if is_file(base, name) else name for name in references)
    stored = journal.entries("settings")
    # Until a run is made, a first call that failed binds nobody.
    if not (stored and journal.entries("run")):
        return Settings(
            partition, choices.changed(config=choices.suite.name("acceptance")), named, os.getcwd()
        )
    then, now = stored[-1], choices.stored()
    if choices.suite.config:
        now["config"] = choices.suite.name()
    before, asked = then["choices"] | {"partition": then["partition"]}, now | {"partition": partition}
    for name, value in asked.items():
        if value is not None and name not in _MAY_CHANGE and value != before.get(name):
            began = f"with {before[name]}" if name in before else "without it"
            raise UserError(
                f'--{name.replace("_", "-")}: "{journal.name}" was begun {began}, and all its nodes must do the '
                "same work. Leave the flag out, or begin another acceptance."
            )
    merged = Choices.among(then["choices"] | now | ({"set": choices.suite.set} if choices.suite.set else {}))
    return Settings(then["partition"], merged, named or tuple(then["references"]), then["folder"])
