import shutil
from pathlib import Path

import netCDF4
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from hpcbench.report.svg import linear
from hpcbench.report.words import figure
from tests.in_process import call, contents
from tests.simulation import EVERY_KIND, Fault, Fleet


def exported(base, *fleets):
    return [Path(call("export", fleet.write(base).name, "--to", "site").stdout.strip()) for fleet in fleets]


def edited(file, name, change):
    """A copy without its checksum, as another program would leave it."""
    copy = file.with_name(name)
    copy.write_bytes(file.read_bytes()[:-81])
    with netCDF4.Dataset(copy, "a") as dataset:
        change(dataset)


def test_the_same_files_give_the_same_bytes(base, hpcbench):
    exported(
        base,
        Fleet("a", "north", nodes=4, benches=EVERY_KIND, faults=(Fault("gpu02", 1, speed=0.8),)),
        Fleet("b", "south"),
    )
    shutil.copytree("site", "elsewhere")
    hpcbench("site", "site", env={"PYTHONHASHSEED": "1"})
    hpcbench("site", "elsewhere", env={"PYTHONHASHSEED": "2", "TZ": "Asia/Tokyo"})
    assert contents(Path("site")) == contents(Path("elsewhere"))


def test_bad_files_are_named_and_the_rest_render(base):
    (good,) = exported(base, Fleet())
    good.with_name("cut.nc").write_bytes(good.read_bytes()[:9000])
    good.with_name("empty.nc").touch()
    good.with_name("folder.nc").mkdir()
    edited(good, "newer.nc", lambda file: file.setncattr("hpcbench_format", 2))
    edited(good, "negative.nc", lambda file: file["perf"].__setitem__(0, -1))
    edited(good, "endless.nc", lambda file: file["weight"].__setitem__(0, np.inf))
    edited(good, "shapeless.nc", lambda file: file["devices"].createVariable("au_pct", "f4", ("node",)))
    edited(
        good,
        "huge.nc",
        lambda file: file.createVariable("x", "f8", (file.createDimension("y", 2**34),), zlib=True),
    )
    done = call("site", "site")
    index = Path("site/index.html").read_text()
    for name in ("cut", "empty", "folder", "newer", "negative", "endless", "shapeless", "huge"):
        assert f"data/simulated/{name}.nc" in done.stderr and f"{name}.nc" in index
    assert "newer format" in done.stderr and "1 run from 1 cluster" in index


def test_a_withdrawn_run_goes_and_other_files_stay(base):
    _, withdrawn = exported(base, Fleet("a", "north"), Fleet("b", "south"))
    call("site", "site")
    Path("site/clusters/mine.html").write_text("mine")
    withdrawn.unlink()
    call("site", "site")
    left = contents(Path("site"))
    assert not any("south" in name or b"south" in data for name, data in left.items())
    assert left["clusters/mine.html"] == b"mine"


def test_someone_elses_index_is_not_replaced(base):
    assert "has no data/ folder" in call("site", ".", code=2).stderr
    exported(base, Fleet())
    Path("site/index.html").write_text("mine")
    assert "was not made by hpcbench" in call("site", "site", code=2).stderr
    assert Path("site/index.html").read_text() == "mine"


def test_collect_reads_only_the_new_run_and_gives_the_same_site(base, monkeypatch):
    Fleet("first", faults=(Fault("gpu01", 0, outcome="failed", log="the last words"),)).write(base)
    call("collect", code=1)
    Fleet("second", created="2026-03-02T00:00:00+00:00", speed=0.8).write(base)
    with monkeypatch.context() as patch:
        patch.delattr("hpcbench.results.netcdf.read")
        call("collect")
    piecemeal = contents(base.site)
    call("site", base.site)
    assert contents(base.site) == piecemeal
    assert b"the last words" in b"".join(
        data for name, data in piecemeal.items() if name.endswith("index.html")
    )
    assert not (base.site / "data").exists()


@pytest.mark.parametrize(
    ("benchmark", "titles"),
    [
        ("resnet50", ["Spread over 16 GPUs", "Rate over time", "Share of peak", "Peak memory", "Power"]),
        ("pair-bandwidth", ["Spread over 4 nodes", "Spread over 16 ranks", "Bandwidth against message size"]),
        ("opt-multinode-2n", ["Scaling", "IB on mlx5_0"]),
        ("io-unet3d", ["AU for each epoch", "floor, 90%"]),
    ],
)
def test_each_kind_of_benchmark_has_its_charts(base, benchmark, titles):
    exported(base, Fleet(nodes=4, benches=[b for b in EVERY_KIND if b.name[:3] == benchmark[:3]]))
    call("site", "site")
    (page,) = Path("site").glob(f"runs/*/*/bench-{benchmark}.html")
    assert [title for title in titles if title not in page.read_text()] == []


@given(st.floats(0, 1e12), st.floats(0, 1e12), st.booleans())
@example(0.0, 2.2e-313, False)
def test_an_axis_holds_its_values_in_a_few_ticks(one, other, whole):
    low, high = sorted((one, other))
    axis = linear("", low, high, whole=whole)
    share = axis.placing(0, 1)
    assert -1e-6 <= share(low) <= share(high) <= 1 + 1e-6
    assert 2 <= len(axis.ticks) <= 8


@given(st.floats(1e-9, 1e15))
def test_a_figure_is_within_its_rounding(value):
    assert float(figure(value).replace(",", "")) == pytest.approx(value, rel=6e-3)
