"""Durations and sizes."""

import math
import re

_NUMBER = r"(\d{1,15}(?:\.\d{0,15})?(?:e[+-]?\d{1,2})?|\.\d{1,15})"
_SECONDS = {
    name: seconds
    for names, seconds in [
        ("ms", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
    ]
    for name in names.split()
}
_PREFIXES = "kmgtp"


def parse_duration(value: object) -> float:
    """Seconds, from `90`, `10min`, `1h30m`, `12:00:00` or `1-12:00:00`."""
    text = str(value).strip().lower()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if clock := re.fullmatch(r"(?:(\d{1,5})-)?(\d{1,5}):([0-5]\d):([0-5]\d)", text):
        days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
        return float(((days * 24 + hours) * 60 + minutes) * 60 + seconds)
    if re.fullmatch(r"\d+:\d+", text):
        raise ValueError(f'"{value}" could be minutes or hours. Write it as H:MM:SS, or with a unit: 10min')
    parts = re.findall(rf"{_NUMBER}\s*([a-z]+)", text[:100])
    whole = "".join(number + unit for number, unit in parts) == "".join(text.split())
    if not parts or not whole or any(unit not in _SECONDS for _, unit in parts):
        raise ValueError(f'"{value}" is not a duration. Write it like 90s, 10min, 2h or 12:00:00')
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)


def parse_bytes(value: object) -> int:
    """Bytes. `GiB` and Slurm's bare `G` are binary; `GB` and `Go` are decimal; a bare number is bytes."""
    match = re.fullmatch(rf"{_NUMBER}\s*(?:([{_PREFIXES}])(i?))?([bo]?)", str(value).strip().lower())
    if not match:
        raise ValueError(f'"{value}" is not a size. Write it like 40GiB, 40G or 40000MB')
    number, prefix, binary, suffix = match.groups()
    base = 1024 if binary or not suffix else 1000
    return round(float(number) * base ** (_PREFIXES.index(prefix) + 1 if prefix else 0))


def parse_memory_mib(value: object) -> int:
    """An amount of memory, which needs a unit: 40000 is MiB to Slurm and bytes to others."""
    if re.fullmatch(_NUMBER, str(value).strip()):
        raise ValueError(f'"{value}" needs a unit, such as {value}MiB or {value}GiB')
    mib = math.ceil(parse_bytes(value) / 2**20)
    if mib < 1:
        raise ValueError(f'"{value}" is no memory at all')
    return mib


def format_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} PB"


def format_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.3g} s"
    return f"{seconds / 60:.3g} min" if seconds < 7200 else f"{seconds / 3600:.4g} h"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")
