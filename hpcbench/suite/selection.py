"""--select and --exclude: names, groups, tags and globs."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from hpcbench.errors import did_you_mean


def split_terms(values: Iterable[str]) -> list[str]:
    return [term.strip() for value in values for term in value.split(",") if term.strip()]


def matching(term: str, labels: Mapping[str, Sequence[str]]) -> set[str]:
    """`labels` gives each benchmark's name, group and tags."""
    pattern = term.lower()
    return {
        name for name, words in labels.items() if any(fnmatchcase(word.lower(), pattern) for word in words)
    }


def choose(
    labels: Mapping[str, Sequence[str]], select: Sequence[str], exclude: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The chosen names, in order, and a problem for each term that matches nothing. Excluding wins."""
    problems = []
    found: dict[str, set[str]] = {"--select": set() if select else set(labels), "--exclude": set()}
    for flag, values in (("--select", select), ("--exclude", exclude)):
        for term in split_terms(values):
            found[flag] |= (names := matching(term, labels))
            if not names:
                hint = did_you_mean(term, {word for words in labels.values() for word in words if word})
                problems.append(f'{flag}: "{term}" matches no benchmark, group or tag. {hint}')
    return [name for name in labels if name in found["--select"] - found["--exclude"]], problems
