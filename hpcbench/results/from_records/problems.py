"""What did not end well, in the attempt that counts and in those before it."""

import math
from collections import defaultdict
from typing import Any

from hpcbench.records.accounting import TaskAccount
from hpcbench.records.process import Process
from hpcbench.results.from_records.row_groups import RowGroup
from hpcbench.results.model import Problem

# The rest stay in the run's folder, where `hpcbench logs` finds them.
LOGS_PER_ROW = 5
LOG_CHARACTERS = 4000
MESSAGE_CHARACTERS = 600


def problems_of(row_group: RowGroup) -> list[Problem]:
    return _problems(row_group.name, [(row_group.accounts[lead.task], lead) for lead in row_group.not_ok])


def earlier_problems_of(row_groups: list[RowGroup]) -> list[Problem]:
    """The failures that a retry or a requeue came after. Where a row split, each task's go to one group."""
    again = {task: account for task, account in row_groups[0].accounts.items() if account.earlier}
    problems = []
    for row_group in row_groups if again else ():
        accounts = [again.pop(lead.task) for lead in row_group.leads if lead.task in again]
        attempts = [attempt for account in accounts for attempt in account.earlier]
        problems += _problems(
            row_group.name, [(it, lead) for it in attempts for lead in it.counted if lead.outcome.failed]
        )
    return problems


def _problems(row: str, leads: list[tuple[TaskAccount, Process]]) -> list[Problem]:
    """First causes come first."""
    alike: dict[tuple[Any, ...], list[tuple[TaskAccount, Process]]] = defaultdict(list)
    for account, lead in leads:
        alike[id(account), lead.node, lead.outcome, lead.message].append((account, lead))

    def order(ones: list[tuple[TaskAccount, Process]]) -> tuple[bool, bool, float]:
        lead = ones[0][1]
        return not lead.outcome.failed, lead.stopped, lead.ended_at or math.inf

    problems = []
    for position, ones in enumerate(sorted(alike.values(), key=order)):
        account, lead = ones[0]
        per_gpu = account.row.plan == "per_gpu"
        is_cause = lead.outcome.failed and not lead.stopped and "uuid" in lead.facts
        problems.append(
            Problem(
                row=row,
                host=lead.node or "",
                devices=",".join(str(process.device) for _, process in ones) if per_gpu else "",
                first_device=lead.device if is_cause and not per_gpu else -1,
                count=len(ones),
                attempt=account.attempt,
                outcome=str(lead.outcome),
                message=str(lead.message)[:MESSAGE_CHARACTERS],
                log=str(lead.log)[-LOG_CHARACTERS:] if position < LOGS_PER_ROW else "",
                stopped=bool(lead.stopped),
                began=bool(account.starts),
                wrong_answer=lead.wrong_answer,
            )
        )
    return problems
