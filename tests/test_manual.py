import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from hpcbench.cluster.policy import Policy, read_policy
from hpcbench.cluster.system import read_system
from hpcbench.records.outcomes import Outcome
from hpcbench.suite.entry import Entry
from hpcbench.suite.loading import load_suite

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def example(page, heading, language):
    return re.search(rf"(?s)# {heading}.*?```{language}\n(.*?)```", (ROOT / page).read_text())[1]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_quick_start(tmp_path):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    script = example("README.md", "Quick start", "sh")
    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (
        "after" in (tmp_path / "shared-site/index.html").read_text() and (tmp_path / "report.html").exists()
    )


def test_the_python_example(tmp_path):
    program = example("docs/python.md", "From Python", "python")
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "index.html" in done.stdout, done.stderr


def test_the_example_files_say_what_they_seem_to(tmp_path):
    def file(page, heading):
        (tmp_path / "example.yaml").write_text(example(f"docs/{page}.md", heading, "yaml"))
        return tmp_path / "example.yaml"

    suite = {it.name: it for it in load_suite(str(file("configuration", "Suites")))}
    assert suite["my-solver"].options.argv == ("python", "solver.py") and "resnet50" in suite
    (node,) = read_system(file("configuration", "system.yaml")).nodes
    assert (node.name, node.gpus, node.memory_mib) == ("gpu01", 4, 64000)
    policy = read_policy(file("policy", "Site policy"))
    assert (policy.account, policy.max_queued) == ("physics", 100)
    assert policy.setup[-1] == "export TMPDIR=/scratch/${SLURM_JOB_ID}"
    container = read_policy(file("containers", "Containers")).container
    assert (container.runtime, container.mounts[-1]) == ("apptainer", "/opt/site:/site:ro")
    _, second = read_system(file("containers", "Without Slurm")).nodes
    assert (second.address, second.user, second.sshport) == ("192.0.2.12", "ops", 2222)


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("troubleshooting", list(Outcome)),
        ("policy", Policy.model_fields),
        ("configuration", Entry.model_fields),
    ],
)
def test_every_outcome_and_key_is_explained(page, names):
    text = (ROOT / f"docs/{page}.md").read_text()
    assert [name for name in names if f"`{name}" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((?!http)(\S+?)\)", page.read_text())
    ):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"
