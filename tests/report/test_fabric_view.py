import re
from pathlib import Path

import pytest

from hpcbench.analysis.judge.diagnose import diagnose
from hpcbench.report.html.fabric_view import fabric_view
from hpcbench.results import netcdf
from tests.analysis.fabric.network import ALL, Network, recorded_sweep, system_of
from tests.in_process import call


def drawn(results):
    [drawing] = fabric_view(diagnose(results))
    slow = {
        (host, rail)
        for block in drawing.blocks
        for host, states in zip(block.hosts, block.states, strict=True)
        for rail, state in enumerate(states)
        if state != "fine"
    }
    return slow, {(it.source, it.target): it.state for it in drawing.meetings if it.state != "fine"}


def test_each_fault_shows_in_one_of_the_two_drawings_only(base):
    recorded = recorded_sweep(base, system_of(2, 2, 2, rails=2))

    def healthy():
        return Network.healthy(2, 2, 2, rails=2)

    assert drawn(healthy().slow(2, 1, 0.4).measure(recorded)) == ({("n0002", 1)}, {})
    crossing = [(0, 2), (1, 2), (2, 0), (2, 1)]
    assert drawn(healthy().slow_uplinks(2, ALL, 0.4).measure(recorded)) == (
        set(),
        dict.fromkeys(crossing, "slow"),
    )
    assert set(drawn(healthy().slow_uplinks(ALL, ALL, 0.5).measure(recorded))[1].values()) == {"narrow"}


@pytest.mark.parametrize("sizes", [(2, 2), (4,) * 13])
def test_the_page_draws_it_and_a_switchs_name_stays_text(base, sizes):
    system = system_of(*sizes, rails=2)
    nodes = [node.model_copy(update={"switch": f"<b>{node.switch}"}) for node in system.nodes]
    recorded = recorded_sweep(base, system.model_copy(update={"nodes": tuple(nodes)}))
    Path("run.nc").write_bytes(
        netcdf.to_bytes(Network.healthy(*sizes, rails=2).slow(1, 1, 0.5).measure(recorded))
    )
    call("report", "run.nc", "--html", "page.html")
    drawing = re.search(r'(?s)<h2 id="fabric">.*?<h2', Path("page.html").read_text())[0]
    assert "&lt;b&gt;leaf1" in drawing and "<b>leaf" not in drawing
    assert len(re.findall(r'<(td|path) class="is-slow"', drawing)) == 1
