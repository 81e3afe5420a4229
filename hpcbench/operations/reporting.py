"""A run as its report shows it, judged as `check` judges it."""

from collections.abc import Sequence
from pathlib import PurePath

from hpcbench.errors import UserError
from hpcbench.operations.judging import judge, sweep_of
from hpcbench.operations.opening import open_references
from hpcbench.records.run_folder import Base
from hpcbench.report.html.run_view import RunView
from hpcbench.results.model import Results


def view_of(base: Base, results: Results, references: Sequence[str]) -> RunView:
    standards = open_references(base, references)
    try:
        sweep = sweep_of(base, results, standards)
    except UserError:
        if references:
            raise
        # Its figures can still be shown, and the page says that they were not judged.
        return RunView(results)
    others = [standard for standard in standards if standard is not sweep]
    verdict = judge(base, results, [*others, sweep] if sweep else others)
    # Without their folders, since the page may be sent on.
    names = [PurePath(name).name for name, it in zip(references, standards, strict=True) if it is not sweep]
    return RunView(results, verdict, sweep=sweep, references=names)
