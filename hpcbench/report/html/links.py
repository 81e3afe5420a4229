"""Where the parts of a run's report lie: in pages of a site, or all in one file."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass

from hpcbench.results.site_folder import slug

# What a page of a site may hold of a list. With the rest of the page, it stays under 1 MB.
PAGE_BYTES = 700_000
_MOST_NODES_A_PAGE = 32


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def nodes_per_page(sheets: Sequence[str]) -> int:
    """Nodes share files, since a year of a fleet's runs would otherwise use up a quota of them."""
    largest = max((len(sheet.encode(errors="replace")) for sheet in sheets), default=1)
    return min(max(PAGE_BYTES // largest, 1), _MOST_NODES_A_PAGE)


def node_page(position: int, per_page: int) -> str:
    return f"nodes-{position // per_page + 1}.html"


def sheet_link(host: str, position: int, per_page: int) -> str:
    return f"{node_page(position, per_page)}#node-{slug(host)}"


def paged(pieces: Sequence[str], most_bytes: int = PAGE_BYTES) -> list[list[str]]:
    pages: list[list[str]] = []
    room = 0
    for piece in pieces:
        if (size := len(piece.encode(errors="replace"))) > room:
            pages.append([])
            room = most_bytes
        pages[-1].append(piece)
        room -= size
    return pages


def first_of(pieces: Sequence[str], count: int, most_bytes: int = 120_000) -> list[str]:
    """What a page shows of a list whose whole has pages of its own."""
    return next(iter(paged(pieces[:count], most_bytes)), [])


@dataclass(frozen=True)
class Links:
    """In one file."""

    run: str = "#"
    findings: str = "#findings"

    def benchmark(self, name: str) -> str:
        return f"#bench-{slug(name)}"

    def history(self, host: str) -> str:
        return ""


@dataclass(frozen=True, kw_only=True)
class SiteLinks(Links):
    """From the run's folder."""

    cluster: str
    run: str = "index.html"
    findings: str = "findings-1.html"

    def benchmark(self, name: str) -> str:
        return f"bench-{slug(name)}.html"

    def history(self, host: str) -> str:
        return f"../../../nodes/{slug(self.cluster)}/{slug(host)}.html"
