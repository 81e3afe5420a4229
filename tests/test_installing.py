import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from hpcbench import __version__
from hpcbench.cli.main import COMMANDS, cli

ROOT = Path(__file__).parents[1]


def test_the_wheel_runs_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    assert {name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist()} == {
        "hpcbench",
        f"hpcbench_slurm-{__version__}.dist-info",
    }
    # An environment that borrows this one's libraries, as one beside a site's torch does, but not its hpcbench.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    install = [
        tmp_path / "env/bin/python",
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-deps",
        "--ignore-installed",
        wheel,
    ]
    subprocess.run(install, check=True, capture_output=True)

    run = [tmp_path / "env/bin/hpcbench", "run", "--config", "smoke"]
    done = subprocess.run(run, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "resnet50" in done.stdout and (tmp_path / "hpcbench-data/site/index.html").exists()
    where = [tmp_path / "env/bin/python", "-c", "import hpcbench; print(hpcbench.__file__)"]
    assert subprocess.check_output(where, cwd=tmp_path, text=True).startswith(str(packages))


@pytest.mark.parametrize("name", [name for section in COMMANDS.values() for name in section])
def test_each_command_s_help_has_an_example(name):
    assert f"hpcbench {name}" in cli.get_command(None, name).help.partition("Example")[2]


def test_version_and_completion(hpcbench):
    assert __version__ in hpcbench("--version").stdout
    asking = {
        "_HPCBENCH_COMPLETE": "bash_complete",
        "COMP_WORDS": "hpcbench submit --part",
        "COMP_CWORD": "2",
    }
    assert hpcbench(env=asking).stdout.split() == ["plain,--partition"]
    asking |= {"COMP_WORDS": "hpcbench c", "COMP_CWORD": "1"}
    assert "plain,collect" in hpcbench(env=asking).stdout
