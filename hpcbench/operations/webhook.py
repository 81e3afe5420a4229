"""Posts a verdict to a chat's webhook. Its address is a secret, so no message here repeats it."""

import html
import json
import os
import threading
from http.client import HTTPException
from urllib import request
from urllib.error import HTTPError, URLError

from hpcbench.analysis.sentences import place_of
from hpcbench.analysis.verdict import Verdict
from hpcbench.errors import UserError
from hpcbench.report.text.verdict_text import headline
from hpcbench.report.words import one_line
from hpcbench.results.model import Results

VARIABLE = "HPCBENCH_WEBHOOK"
TIMEOUT_S = 10.0
_MOST_FINDINGS = 20


def address() -> str:
    url = os.environ.get(VARIABLE, "").strip()
    if not url.lower().startswith(("https://", "http://")):
        problem = "does not start with https:// or http://" if url else "is not set"
        raise UserError(f"--notify posts to the address in {VARIABLE}, which {problem}.")
    return url


def message(results: Results, verdict: Verdict) -> dict[str, object] | None:
    """None where there is nothing to tell."""
    if not (findings := verdict.at("fail") + verdict.at("watch")):
        return None
    info = results.info
    lines = [f"{'PASS' if verdict.passed else 'FAIL'} {info.name} on {info.cluster}: {headline(verdict)}"]
    lines += [
        f"{finding.level}: {place_of(finding)}: {finding.message}" for finding in findings[:_MOST_FINDINGS]
    ]
    lines += [f"and {len(rest):,} more"] if (rest := findings[_MOST_FINDINGS:]) else []
    return {
        # Slack reads <!channel> and <address|label> as commands, and these three escapes as text.
        "text": html.escape("\n".join(map(one_line, lines)), quote=False),
        "run": info.name,
        "cluster": info.cluster,
        "passed": verdict.passed,
        "hostlist": verdict.hostlist,
        "watchlist": verdict.watchlist,
    }


def post(url: str, content: dict[str, object]) -> str | None:
    """Returns why it failed, if it did."""
    problems: list[str | None] = []
    # A socket's timeout bounds neither the name's look-up nor an answer that trickles.
    sending = threading.Thread(target=lambda: problems.append(_send(url, content)), daemon=True)
    sending.start()
    sending.join(TIMEOUT_S)
    return problems[0] if problems else f"it did not answer within {TIMEOUT_S:g} s"


class _NoRedirect(request.HTTPRedirectHandler):
    """urllib would follow with a GET and no body, and take its answer for success."""

    def redirect_request(self, *arguments: object, **keywords: object) -> None:
        return None


def _send(url: str, content: dict[str, object]) -> str | None:
    try:
        posting = request.Request(url, json.dumps(content).encode(), {"Content-Type": "application/json"})
        request.build_opener(_NoRedirect).open(posting, timeout=2 * TIMEOUT_S).close()
    except HTTPError as error:
        return f"it answered with status {error.code}"
    except (OSError, HTTPException, ValueError) as error:
        cause = error.reason if isinstance(error, URLError) else error
        known = isinstance(cause, ConnectionError) and cause.errno
        return f"it could not be reached ({os.strerror(known) if known else type(cause).__name__})"
    return None
