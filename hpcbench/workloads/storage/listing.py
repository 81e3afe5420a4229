"""Finds a split's files, once for the whole job, and refuses a dataset that is not the configured one."""

import os
from collections import Counter
from itertools import islice
from pathlib import Path
from statistics import fmean

from hpcbench import console
from hpcbench.errors import BenchmarkFailed, UserError
from hpcbench.workloads.storage import formats
from hpcbench.workloads.storage.provenance import Provenance, State
from hpcbench.workloads.storage.recipe import Recipe
from hpcbench.workloads.storage.source import Damaged, naming

# Files whose headers are read before the run. Every file is checked again as it is read.
_INSPECTED = 256
_ADVICE = "Generate the data with ++workload.workflow.generate_data=True, or `hpcbench prepare` for a suite."


def find(folder: Path, recipe: Recipe, split: str, count: int) -> list[str]:
    """The files' names, from `folder`."""
    names = _generated(folder, recipe, split, count) or _listed(folder, recipe, split, count)
    sizes = [formats.sample_bytes(f"{folder}/{name}", recipe) for name in names[:: -(-count // _INSPECTED)]]
    if problem := recipe.disagreement(fmean(sizes), len(sizes)):
        raise BenchmarkFailed(f"on average, a file like {folder / names[0]} {problem}.")
    return names


def _generated(folder: Path, recipe: Recipe, split: str, count: int) -> list[str] | None:
    """From the stamps, if hpcbench made all of them."""
    provenance, names = Provenance(folder, recipe).on_disk(), []
    for index, stamps in enumerate(islice(provenance.stamps(split), count)) if provenance else ():
        assert provenance
        states = provenance.states(split, index, stamps) if stamps else {}
        for path in (path for path, state in states.items() if state is State.DAMAGED):
            with naming(path):
                size, before = os.path.getsize(path), dict(zip(states, stamps or (), strict=True))[path].size
                fault = "corrupt" if size == before else "truncated" if size else "empty"
                raise Damaged(f"is {fault}: it is no longer the file of {before:,} bytes that was generated")
        if stamps and set(states.values()) == {State.INTACT}:
            names.append(provenance.recipe.name(split, index, stamps[0].total))
    return names if len(names) == count else None


def _listed(folder: Path, recipe: Recipe, split: str, count: int) -> list[str]:
    found = _walk(folder, split, recipe.ending)
    numbered = sorted((numbers, name) for name in found if (numbers := recipe.numbers_in(name)))
    # DLIO leaves the files of earlier, differently sized datasets in the same folder.
    exact = [entry for entry in numbered if entry[0][1] == count]
    numbered = exact if len(exact) >= count else numbered
    names = [name for _, name in numbered] or sorted(found)
    if len(names) < count:
        total = Counter(total for (_, total), _ in numbered).most_common(1)[0][0] if numbered else count
        present = {index for (index, _), _ in numbered}
        index = next(index for index in range(count) if index not in present)
        first = folder / recipe.name(split, index, total if index < total else count)
        raise UserError(f"{first} is missing: {folder / split} has {len(names)} of {count} files. {_ADVICE}")
    if len(names) > count:
        console.note(f"{folder / split} has {len(names)} files. The first {count} are read.")
    for name in names[:count]:
        with naming(f"{folder}/{name}"):
            if not os.path.getsize(f"{folder}/{name}"):
                raise Damaged("is empty")
    return names[:count]


def _walk(folder: Path, below: str, ending: str, deeper: bool = True) -> list[str]:
    try:
        entries = os.scandir(folder / below)
    except FileNotFoundError:
        return []
    names = []
    with entries:
        for entry in entries:
            if entry.name.startswith("."):
                continue
            if not entry.is_dir():
                names += [f"{below}/{entry.name}"] * entry.name.endswith(ending)
            elif deeper:
                names += _walk(folder, f"{below}/{entry.name}", ending, deeper=False)
    return names
