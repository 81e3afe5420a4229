"""The errors that users see without a traceback."""

from collections.abc import Iterable


class UserError(Exception):
    """Bad usage or input, or a refusal by Slurm. Each problem names the place, the cause and the way out."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


class Unsupported(Exception):
    """This hardware cannot run the benchmark, so its outcome is `skipped`."""


class BenchmarkFailed(Exception):
    """The benchmark ran, but its number cannot be trusted: a NaN loss, a wrong answer, a corrupt file."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence with the nearest choice, or with all of them when none is near."""
    from difflib import get_close_matches

    by_lower = {choice.lower(): choice for choice in choices}
    if near := get_close_matches(word[:100].lower(), by_lower, n=1):
        return f"Did you mean {by_lower[near[0]]}?"
    names = sorted(by_lower.values())
    return f"Choose from: {', '.join(names[:40])}{', ...' if len(names) > 40 else ''}." if names else ""
