"""Which nodes a --constraint admits."""

import re
from collections.abc import Collection


def admits(constraint: str, features: Collection[str]) -> bool:
    """Counts and brackets speak of a job's nodes together, so they are left to Slurm and admit any node."""
    text = constraint.replace(" ", "").replace(",", "&")
    if re.search(r"[\[\]*!]", text):
        return True
    text = re.sub(r"[^&|()]+", lambda name: str(int(name[0] in features)), text)
    # Slurm reads from left to right, and knows no precedence but that of parentheses.
    while step := re.search(r"\(([01])\)|(?<![^(])([01])([&|])([01])", text):
        value = step[1] or (min if step[3] == "&" else max)(step[2], step[4])
        text = text[: step.start()] + value + text[step.end() :]
    return text != "0"
