"""The pages in a real browser."""

import base64
import os
import re
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
import xarray as xr

from hpcbench.records.run_folder import Base
from tests.conftest import ROOT
from tests.in_process import call
from tests.simulation import EVERY_KIND, PER_GPU, Bench, Fault, Fleet

pytestmark = pytest.mark.browser

ATTACK = """</title></svg></pre>"'><img src=x onerror=console.error(1)><script>console.error(2)</script>"""
LONG = "long" * 40


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    base = Base(tmp_path_factory.mktemp("a folder #1"))
    faults = (
        Fault("gpu01", 0, outcome="failed", message=ATTACK + LONG, log=ATTACK + LONG),
        Fault("gpu02", 1, speed=0.8, facts={"driver": ATTACK, "throttle_reasons": LONG}),
    )
    hostile = Bench(ATTACK, unit=ATTACK, row={"summary": ATTACK, "options": {ATTACK: LONG}})
    fleets = (
        Fleet(LONG, "<script>", benches=(hostile, Bench(LONG)), faults=faults, model=ATTACK),
        Fleet("clean", "<script>", benches=(hostile, *PER_GPU[:2]), model=LONG),
        Fleet("before", nodes=4, benches=EVERY_KIND),
        Fleet(
            "after",
            nodes=4,
            benches=EVERY_KIND,
            speed=0.9,
            driver=ATTACK,
            created="2026-03-02T00:00:00+00:00",
        ),
        Fleet("fleet", "large", 2000, 2, PER_GPU[:1], (replace(faults[1], node="gpu1234"),), windows=3),
    )
    for fleet in fleets:
        call("collect", fleet.write(base).path, "--base", base.path, code=int(fleet.name == LONG))
    call("report", LONG, "--base", base.path, "--html", base.site / "mail.html", code=1)
    call("compare", "before", "after", "--base", base.path, "--html", base.site / "compare.html")
    for folder in sorted(ROOT.parent.glob("shared/cases/milabench-runs/*xA100")):
        call("import", folder, "--base", base.path)
    return base.site


@cache
def anchors(path):
    """None where there is no such file."""
    return (
        {"", *re.findall(r' id="([^"]+)"', Path(path).read_text("latin-1"))} if Path(path).is_file() else ()
    )


def faults_of(browser, site, files):
    """Console errors, outside requests, broken links and sideways scrolling, at the width of a phone."""
    page, found = browser.new_page(viewport={"width": 360, "height": 800}), []
    page.on("console", lambda message: found.append(message.text))
    page.on("pageerror", lambda error: found.append(str(error)))
    page.on("request", lambda request: request.url.startswith(site.as_uri()) or found.append(request.url))
    for file in files:
        page.goto(file.as_uri())
        state = page.evaluate("""() => {
            document.querySelectorAll("details").forEach(it => it.open = true);
            const plain = document.documentElement.scrollWidth;
            location.hash = document.querySelector(".sheet")?.id ?? "";
            return {
                width: Math.max(plain, document.documentElement.scrollWidth),
                injected: document.images.length + document.scripts.length - 1,
                links: [...document.links].map(it => it.href),
            }}""")
        if state["width"] > 360 or state["injected"]:
            found.append(f"{file}: {state['width']} px wide, {state['injected']} elements injected")
        for link in (urlsplit(link) for link in set(state["links"]) if not link.startswith("data:")):
            inside = link.scheme == "file" and Path(unquote(link.path)).is_relative_to(site)
            if not (inside and link.fragment in anchors(unquote(link.path))):
                found.append(f"{file}: broken link {link.geturl()}")
    page.close()
    return found


def test_every_page_is_sound(browser, site):
    every = sorted(site.rglob("*.html"))
    alike = re.compile(r"/before-|/large/gpu(?!1234)|/nodes-\d\d")
    files = [file for file in every if not alike.search(str(file.relative_to(site.parent)))]
    # More where the reference runs lie beside the checkout.
    assert len(files) >= 45
    assert faults_of(browser, site, files) == []
    assert max(file.stat().st_size for file in every) < 1e6


@pytest.mark.slurm
def test_a_run_from_the_test_cluster_is_sound(browser, lab, tmp_path):
    from tests.programs import command, write_suite

    suite = write_suite(tmp_path, fine=command(), broken=command("echo 'no such luck' >&2; exit 3"))
    lab.hpcbench("submit", "--partition", "cpu", *suite, "--wait", code=1)
    site = tmp_path / "hpcbench-data" / "site"
    assert faults_of(browser, site, sorted(site.rglob("*.html"))) == []
    assert "no such luck" in next(site.glob("runs/*/*/index.html")).read_text()


def test_it_reads_without_javascript(browser, site):
    page = browser.new_page(java_script_enabled=False)
    page.goto((site / "index.html").as_uri())
    assert page.locator(".ranking").get_by_role("link", name="<script>", exact=True).first.is_visible()
    page.get_by_role("link", name="fleet", exact=True).click()
    assert "gpu1234 device 1" in page.locator("article.finding").first.inner_text()
    assert page.locator(".chips > .suspect[href]:visible").all_inner_texts() == ["▼ gpu1234"]
    page.get_by_text("All 2,000 nodes").press("Enter")
    page.get_by_role("link", name="gpu0777", exact=True).press("Enter")
    page.wait_for_url("**#node-gpu0777")
    assert page.locator(".sheet:visible h2").all_inner_texts() == ["gpu0777 no fault found"]
    page.get_by_role("link", name="State and history of gpu0777").press("Enter")
    page.wait_for_url("**/gpu0777.html")
    assert page.locator(".history tbody th").all_inner_texts() == ["fleet"]
    page.locator(".lead").get_by_role("link", name="fleet").press("Enter")
    page.wait_for_url("**#node-gpu0777")
    assert "TFLOP/s" in page.locator(".figures:visible").first.inner_text()


def test_a_node_is_found_by_typing_its_name(browser, site):
    page = browser.new_page()
    page.goto((site / "clusters/large.html").as_uri())
    box = page.get_by_role("searchbox", name="Find a node")
    box.fill("gpu099 ")
    assert page.locator("div.chips > a:visible").count() == 10
    box.fill("GPU0993")
    box.press("Enter")
    page.wait_for_url("**/nodes/large/gpu0993.html")


def test_sorting_filtering_and_dark_mode(browser, site):
    page = browser.new_page(color_scheme="dark")
    page.goto(next(site.glob("runs/simulated/after*/index.html")).as_uri())
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(14, 17, 23)"
    page.get_by_role("searchbox").fill("resnet")
    names = page.locator("tbody th a:visible")
    assert names.all_inner_texts() == ["resnet50", "resnet152", "resnet152-multi"]
    page.locator("thead").get_by_text("Performance").click()
    assert names.all_inner_texts() == ["resnet152-multi", "resnet50", "resnet152"]
    page.get_by_role("searchbox").fill(" flops ")
    assert sorted(names.all_inner_texts()) == ["bf16", "fp16", "fp32", "tf32"]
    page.get_by_role("searchbox").fill("no such thing")
    assert names.count() == 0 and "Nothing matches" in page.get_by_role("status").inner_text()
    page.emulate_media(media="print")
    assert names.count() == len(EVERY_KIND)


def test_a_fleets_report_prints_on_a_few_pages_with_the_verdict_first(browser, base):
    Fleet(nodes=96, gpus=2, benches=EVERY_KIND, faults=(Fault("gpu33", 1, "bf16", 0.7),), windows=3).write(
        base
    )
    call("report", "--html", "report.html")
    page = browser.new_page(viewport={"width": 718, "height": 1047})
    page.goto(Path("report.html").absolute().as_uri())
    assert len(re.findall(rb"/Type\s*/Page\b", page.pdf(format="A4"))) <= 4
    page.emulate_media(media="print")
    for first in (page.locator(".verdict"), page.locator(".finding.fail").first):
        assert first.bounding_box()["y"] + first.bounding_box()["height"] < 1000
    page.get_by_role("link", name="gpu71", exact=True).click()
    assert page.locator("h1:visible, h2:visible").all_inner_texts() == ["gpu71 no fault found"]


def test_dates_stay_apart_on_the_narrowest_screen(browser, site):
    page = browser.new_page(viewport={"width": 320, "height": 700})
    page.goto((site / "clusters/simulated.html").as_uri())
    first, last = (it.bounding_box() for it in page.locator(".chart text", has_text="2026-").all())
    assert 0 < first["x"] + first["width"] < last["x"] < 320 - last["width"]


def test_one_file_carries_its_styles_and_data(browser, site, tmp_path):
    alone = Path(shutil.copy(site / "mail.html", tmp_path))
    assert faults_of(browser, tmp_path, [alone]) == []
    page = browser.new_page()
    page.goto(alone.as_uri())
    link = page.get_by_role("link", name="Download netCDF").get_attribute("href")
    (tmp_path / "table.nc").write_bytes(base64.b64decode(link.partition(",")[2]))
    assert xr.open_dataset(tmp_path / "table.nc").benchmark.values.tolist() == [ATTACK, LONG]
