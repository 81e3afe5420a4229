import json
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from hpcbench.operations.choices import Choices
from hpcbench.operations.retest import choices_of
from hpcbench.records.manifest import Manifest

WORD = st.text(min_size=1, max_size=8)
FILE = st.sampled_from([Path("/a/b.yaml"), Path("/with space/--tiny")])
CHOSEN = {
    "overrides": st.lists(FILE, max_size=2),
    "set": st.lists(WORD | st.just("--select"), max_size=3),
    "matrix": st.lists(WORD | st.just("a.env.B=1,2"), max_size=2),
    "select": st.lists(WORD, max_size=2),
    "tiny": st.booleans(),
    "gpus": st.integers(0, 8),
    "device": st.just("cpu"),
    "repeat": st.integers(1, 3),
    "auto_batch": st.booleans(),
    "data_dir": FILE,
    "policy": FILE,
    "account": WORD,
    "exclusive": st.booleans(),
}


# As 8c866ac stored every choice that it had.
WORDS = """["--overrides", "/a/b.yaml", "--overrides", "/with space/--tiny", "--set", "a.env.B=--select",
"--set", "c.weight=2", "--matrix", "a.env.C=1,2", "--select", "a,c", "--exclude", "d", "--tiny", "--gpus", "0",
"--device", "cpu", "--repeat", "2", "--auto-batch", "--gpu-memory", "4GiB", "--profile", "--data-dir", "/d",
"--policy", "/p.yaml", "--container", "i.sif", "--account", "acc", "--qos", "q", "--reservation", "r",
"--constraint", "x&y", "--no-exclusive"]"""


def read_back(options):
    names = dict.fromkeys(("run", "id", "cluster", "created", "hpcbench"), "a")
    manifest = Manifest(**names, launcher="local", rows=(), tasks=(), options=options)
    return choices_of(Manifest.model_validate_json(manifest.model_dump_json()))


@given(st.fixed_dictionaries({}, optional=CHOSEN))
def test_a_manifest_gives_back_what_was_chosen(values):
    choices = Choices.among(values)
    assert read_back(choices.of_the_work()).given() == choices.given()


def test_a_manifest_of_format_1_gives_back_what_was_chosen():
    assert read_back(["--exclusive"]).stored() == {"exclusive": True}
    assert read_back(json.loads(WORDS)).stored() == {
        "overrides": ["/a/b.yaml", "/with space/--tiny"],
        "set": ["a.env.B=--select", "c.weight=2"],
        "matrix": ["a.env.C=1,2"],
        "select": ["a,c"],
        "exclude": ["d"],
        "tiny": True,
        "gpus": 0,
        "device": "cpu",
        "repeat": 2,
        "auto_batch": True,
        "gpu_memory": "4GiB",
        "profile": True,
        "data_dir": "/d",
        "policy": "/p.yaml",
        "container": "i.sif",
        "account": "acc",
        "qos": "q",
        "reservation": "r",
        "constraint": "x&y",
        "exclusive": False,
    }


def test_stored_choices_hold_no_s3_key():
    secret = "io.options.storage.storage_options.secret_access_key=hush1,hush2"
    assert "hush" not in json.dumps(Choices.among({"set": secret, "matrix": secret}).of_the_work())
