"""The verdict as JUnit XML: one case for each benchmark, and one for each node."""

from collections import defaultdict
from xml.etree import ElementTree

from hpcbench.analysis.finding import Finding
from hpcbench.analysis.verdict import Verdict
from hpcbench.console import printable
from hpcbench.report.text.verdict_text import details_of, title_of_finding
from hpcbench.report.words import one_line
from hpcbench.results.model import Results


def junit_xml(results: Results, verdict: Verdict) -> bytes:
    root = ElementTree.Element("testsuites", name=printable(f"hpcbench {results.info.name}"))
    by_row, by_node, by_kind = defaultdict(list), defaultdict(list), defaultdict(list)
    for finding in verdict.at("fail") + verdict.at("watch"):
        for row in finding.benchmarks:
            by_row[row].append(finding)
        for node in finding.nodes:
            by_node[node].append(finding)
        if not finding.benchmarks and not finding.nodes:
            by_kind[finding.kind].append(finding)
    _add_suite(root, "benchmarks", {row.name: row.skipped for row in results.rows}, by_row, verdict)
    _add_suite(root, "nodes", dict.fromkeys(results.hosts, "") | verdict.untested, by_node, verdict)
    if by_kind:
        _add_suite(root, "run", {}, by_kind, verdict)
    for count in ("tests", "failures", "errors", "skipped"):
        root.set(count, str(sum(int(suite.attrib[count]) for suite in root)))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


def _add_suite(
    root: ElementTree.Element,
    title: str,
    skips: dict[str, str],
    findings: dict[str, list[Finding]],
    verdict: Verdict,
) -> None:
    """`skips` has every case, with the reason where it did not run."""
    suite = ElementTree.SubElement(root, "testsuite", name=title, errors="0")
    # A group's finding is in each of its nodes' cases.
    lines = {id(it): it for own in findings.values() for it in own}
    texts = {key: _line(finding) for key, finding in lines.items()}
    for name in dict.fromkeys([*skips, *findings]):
        case = ElementTree.SubElement(suite, "testcase", classname=f"hpcbench.{title}", name=printable(name))
        own = findings.get(name, [])
        text = "\n".join(texts[id(finding)] for finding in own)
        if own and (own[0].level == "fail" or verdict.strict):
            message = one_line(texts[id(own[0])], 900)
            ElementTree.SubElement(case, "failure", type=_type(own[0]), message=message).text = text
            continue
        if skips.get(name):
            ElementTree.SubElement(case, "skipped", message=one_line(skips[name]))
        if own:
            ElementTree.SubElement(case, "system-out").text = text
    for count, tag in (("tests", "testcase"), ("failures", "*/failure"), ("skipped", "*/skipped")):
        suite.set(count, str(len(suite.findall(tag))))


def _type(finding: Finding) -> str:
    """A slow part is a `suspect`, and a process has its outcome, as dashboards have long filtered them."""
    first = finding.evidence[0] if finding.evidence else None
    if first and first.reading == "outcome":
        return str(first.value)
    return "suspect" if finding.kind == "slow" else finding.kind


def _line(finding: Finding) -> str:
    return one_line(f"{finding.level}: {title_of_finding(finding)}: {' '.join(details_of(finding))}", 10**6)
