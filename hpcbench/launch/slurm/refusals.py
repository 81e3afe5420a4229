"""What a failed call of sbatch means for the job, and for those behind it."""

import re
from enum import Enum, auto

from hpcbench.cluster.slurm_commands import SlurmFull, SlurmSilent
from hpcbench.errors import UserError

# The wording is that of Slurm's slurm_errno.c and job_state_reason.c.
_NO_ROOM_FOR_ANYONE = re.compile(
    r"temporarily unavailable|MaxJobCount|queue full|Unable to create job record"
)
_NO_ROOM_FOR_US = re.compile(r"MaxSubmit|GrpSubmit")
# Slurm says this of every limit of a QoS or an account. Most versions name the limit too.
_ANY_LIMIT = re.compile(r"job submit limit")
_NAMED_LIMIT = re.compile(r"\b(QOS|Assoc|Max)[A-Z]\w+")
_PASSING = re.compile(
    r"Socket timed out|Zero Bytes|Unable to contact slurm controller|Communication \w+ failure|standby mode"
    r"|Message (send|receive) failure|Unexpected message|Connection (refused|reset|timed out)|try again|backoff",
    re.IGNORECASE,
)
_OF_ONE_NODE = re.compile(
    r"node configuration|Invalid feature|Invalid node name|node.* not available|Required nodes|topology",
    re.IGNORECASE,
)


class Refusal(Enum):
    # The controller holds MaxJobCount jobs, ended ones included, so time alone makes room.
    CONTROLLER_FULL = auto()
    # Only the end of one of the user's jobs makes room.
    QUEUE_FULL = auto()
    PERHAPS_FULL = auto()
    ARRAY_TOO_LONG = auto()
    # The same call may work in a moment.
    PASSING = auto()
    SILENCE = auto()
    OF_ONE_NODE = auto()
    OTHER = auto()


def kind_of(error: UserError) -> Refusal:
    words = str(error)
    tests = {
        Refusal.CONTROLLER_FULL: isinstance(error, SlurmFull) or _NO_ROOM_FOR_ANYONE.search(words),
        Refusal.SILENCE: isinstance(error, SlurmSilent),
        Refusal.QUEUE_FULL: _NO_ROOM_FOR_US.search(words),
        Refusal.PERHAPS_FULL: _ANY_LIMIT.search(words) and not _NAMED_LIMIT.search(words),
        Refusal.ARRAY_TOO_LONG: "Invalid job array specification" in words,
        Refusal.PASSING: _PASSING.search(words),
        Refusal.OF_ONE_NODE: _OF_ONE_NODE.search(words),
    }
    return next((kind for kind, applies in tests.items() if applies), Refusal.OTHER)
