"""Takes an acceptance as far as it can go now, and writes its document."""

from collections.abc import Sequence
from contextlib import chdir, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from hpcbench import console
from hpcbench.analysis.history.acceptance import AcceptanceState
from hpcbench.analysis.history.next_runs import Scheduler
from hpcbench.cluster import hostlist
from hpcbench.errors import UserError, did_you_mean
from hpcbench.files import write_atomically
from hpcbench.launch.orders import login_name
from hpcbench.operations.acceptance.checkup import cancel_leftovers, require_doctor
from hpcbench.operations.acceptance.replay import replay
from hpcbench.operations.acceptance.rounds import Rounds
from hpcbench.operations.acceptance.settings import settle
from hpcbench.operations.choices import Choices
from hpcbench.operations.opening import open_references, write_output
from hpcbench.operations.planning import Ask, Scope, survey
from hpcbench.plan.nodes import choose_nodes
from hpcbench.records.journal import Journal, runs_of
from hpcbench.records.outcomes import Outcome
from hpcbench.records.run_folder import Base, moment
from hpcbench.report.acceptance import data, document
from hpcbench.report.acceptance.summary import Acceptance, summarise


@dataclass(frozen=True, kw_only=True)
class Call:
    """What one call asks for, beside the work."""

    partition: str | None = None
    reference: Sequence[str] = ()
    repaired: str | None = None
    note: str | None = None
    strict: bool = False
    allow_missing: bool = False
    no_doctor: bool = False
    junit: Path | None = None
    dry_run: bool = False


def accept(base: Base, name: str, choices: Choices, call: Call, ask: Ask) -> Acceptance:
    journal = Journal.named(base, name)
    if call.note and call.repaired is None:
        raise UserError("--note says what was repaired, so it goes with --repaired.")
    with nullcontext() if call.dry_run else journal.held():
        settings = settle(base, journal, call.partition, choices, call.reference)
        # So that every run finds the same suite, policy and modules, wherever this is called from.
        with chdir(settings.folder):
            state = _Progress(Rounds(base, journal, settings), call).advance(ask)
        accepted = summarise(name, state, journal.folder / "acceptance.html", settings.references)
        if not call.dry_run:
            write_atomically(accepted.report, document.html(accepted))
            write_atomically(accepted.report.with_suffix(".json"), data.json_text(accepted))
            write_atomically(accepted.report.with_suffix(".csv"), data.csv_text(accepted))
            journal.note("concluded", passed=accepted.passed)
    if call.junit:
        write_output(call.junit, data.junit_xml(accepted))
    return accepted


class _Progress:
    def __init__(self, rounds: Rounds, call: Call) -> None:
        self.rounds, self.call = rounds, call
        self.base, self.journal, self.settings = rounds.base, rounds.journal, rounds.settings
        self.references = open_references(self.base, self.settings.references)

    def advance(self, ask: Ask) -> AcceptanceState:
        # A mistake in the suite is told before anything is noted or queued.
        self.settings.choices.suite.load()
        if not self.call.dry_run:
            self._adopt_repairs()
        repaired = self._newly_repaired()
        if self.call.dry_run:
            state, usable = self._look()
            state.repair(repaired, datetime.now(UTC).isoformat(), "")
            self.rounds.plan(Scheduler().next_rounds(state, usable), state, dry_run=True)
            return state
        cancel_leftovers(self.journal)
        self._note_settings()
        if repaired:
            about = {"cluster": self._cluster, "user": login_name(), "note": self.call.note or ""}
            Journal.of(self.base).note("repaired", nodes=repaired, **about)
            self._adopt_repairs()
        scheduler, made = Scheduler(), set[str]()
        while True:
            self.rounds.finish()
            state, usable = self._look()
            if _was_cancelled(state, made):
                console.warn(
                    "jobs were cancelled, so no more are queued. Call `hpcbench accept` again to go on."
                )
                return state
            if not (rounds := scheduler.next_rounds(state, usable)):
                return state
            if planned := self.rounds.plan(rounds, state):
                if not (state.runs or self.call.no_doctor):
                    require_doctor(self.base, self.journal, self.settings)
                self.rounds.create(planned, ask)
                made |= {one.manifest.id for _, one in planned}

    @property
    def _cluster(self) -> str:
        return next((run.head("cluster") for run in runs_of(self.base, self.journal).values()), "")

    def _adopt_repairs(self) -> None:
        """It keeps a copy of the base's repairs of its nodes, since it is judged from its own journal alone."""
        if not (begun := self.journal.entries("run")[:1]):
            return
        cluster, known = self._cluster, {it["time"] for it in self.journal.entries("repaired")}
        new = [
            it
            for it in Journal.of(self.base).entries("repaired")
            if it["cluster"] == cluster and it["time"] not in known
            if moment(it["time"]) >= moment(begun[0]["time"])
        ]
        roster = self._replay().roster if new else {}
        for it in new:
            if nodes := [node for node in it["nodes"] if node in roster]:
                kept = {key: it[key] for key in ("time", "cluster", "user", "note")}
                self.journal.note("repaired", nodes=nodes, **kept)

    def _note_settings(self) -> None:
        stored, last = self.settings.stored(), self.journal.entries("settings")[-1:]
        if not last or any(last[0][key] != value for key, value in stored.items()):
            self.journal.note("settings", **stored)

    def _replay(self) -> AcceptanceState:
        call = self.call
        return replay(
            self.base, self.journal, self.references, strict=call.strict, allow_missing=call.allow_missing
        )

    def _look(self) -> tuple[AcceptanceState, list[str]]:
        """Where it stands, and the nodes that can take a job now."""
        state = self._replay()
        scope = Scope(partition=self.settings.partition, each_node=True)
        try:
            pool = choose_nodes(*survey(self.base, self.settings.choices, scope))
        except UserError as error:
            if not state.runs:
                raise
            console.warn(f"no node can be tested now: {error}")
            return state, []
        state.roster |= {node.name: state.roster.get(node.name, "") for node in pool.nodes} | pool.left_out
        return state, [node.name for node in pool.nodes]

    def _newly_repaired(self) -> list[str]:
        """A call that was cut short, and is made again, declares the same repair and not a second one."""
        if self.call.repaired is None:
            return []
        state = self._replay()
        switches = state.fold.places()
        names = hostlist.expand(self.call.repaired)
        if not names:
            raise UserError("--repaired names no node.")
        if unknown := [name for name in names if name not in state.roster and name not in switches]:
            hint = did_you_mean(unknown[0], [*state.roster, *switches])
            raise UserError(
                f'--repaired: "{self.journal.name}" has not met {hostlist.compress(unknown)}. {hint}'
            )
        declared: set[str] = set()
        for entry in self.journal.entries("repaired", "concluded"):
            declared = declared | set(entry["nodes"]) if entry["event"] == "repaired" else set()
        nodes = {node for name in names for node in ([name] if name in state.roster else switches[name])}
        return sorted(nodes - declared)


def _was_cancelled(state: AcceptanceState, run_ids: set[str]) -> bool:
    runs = (run for run in state.runs if run.results.info.run_id in run_ids)
    return any(outcome == Outcome.CANCELLED for run in runs for _, _, outcome in run.jobs)
