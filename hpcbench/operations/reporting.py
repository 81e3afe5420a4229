"""A run as its report shows it, judged as `check` judges it."""

from collections.abc import Sequence
from pathlib import PurePath

from hpcbench.errors import UserError
from hpcbench.operations.judging import BaseHistory
from hpcbench.operations.opening import open_references
from hpcbench.records.run_folder import Base
from hpcbench.report.html.run_view import RunView
from hpcbench.results.model import Results


def view_of(base: Base, results: Results, references: Sequence[str]) -> RunView:
    history = BaseHistory(base, open_references(base, references))
    try:
        sweep = history.sweep_of(results)
    except UserError:
        if references:
            raise
        # Its figures can still be shown, and the page says that they were not judged.
        return RunView(results)
    # Without their folders, since the page may be sent on.
    names = [
        PurePath(name).name
        for name, it in zip(references, history.references, strict=True)
        if not (isinstance(it, Results) and it.info.run_id == results.info.retests)
    ]
    return RunView(results, history.verdict_on(results), sweep=sweep, references=names)
