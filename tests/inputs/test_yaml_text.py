import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from hpcbench.errors import UserError
from hpcbench.inputs.yaml_text import parse, read_mapping

CLEAN = "a:\n  name: 0010\n  time: 12:00:00\n  off: no  # é\n  none:\n"
words = st.text(st.characters(categories=["L", "N", "P"], include_characters=" \n"), max_size=8)
trees = st.recursive(
    words | st.none(),
    lambda inner: st.lists(inner) | st.dictionaries(words.filter(lambda w: w != "<<"), inner),
)


@given(trees)
def test_what_yaml_writes_is_read_back(tree):
    assert parse(yaml.safe_dump(tree), "t") == tree


@given(st.text("a1:-[]{}&*!|>'\"#<?\t\n ,", max_size=30))
def test_any_text_is_read_or_refused_by_name(text):
    try:
        value = parse(text, "typed.yaml")
    except UserError as error:
        assert str(error).startswith("typed.yaml: ")
    else:
        assert value is None or isinstance(value, str | list | dict)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-32"),
        CLEAN.encode("utf-32-le"),
        CLEAN.replace(" ", "\xa0").replace("\xa0\xa0#", " #").encode(),
        f"---\n{CLEAN}---\n".encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "f").write_bytes(saved)
    assert read_mapping(tmp_path / "f") == {
        "a": {"name": "0010", "time": "12:00:00", "off": "no", "none": None}
    }


def test_anchors_and_merge_keys():
    assert parse("a: &x {p: 1, q: 2}\nb: {q: 3, <<: *x}", "t")["b"] == {"p": "1", "q": "3"}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}, *a{n - 1}]\n" for n in range(1, 25))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a: 1\nb: 2\na: 3", 'line 3: "a" is given twice'),
        ("a:\n\tb: 1", "line 2: a tab"),
        ("```yaml\na: 1", "line 1: .* in '```yaml'"),
        ("a: 1\n---\nb: 2", "second document"),
        ("a: \u201cx\u201d", "curly quotes"),
        ("a: !!python/object/apply:os.system [x]\nb: !shell x", "not a known tag"),
        ("a: &x [*x]", "no earlier anchor"),
        pytest.param("[" * 100, "nested deeper", id="deep"),
        pytest.param(BOMB, "past the limit", id="aliases"),
    ],
)
def test_refusals_name_the_place(text, words):
    with pytest.raises(UserError, match=words):
        parse(text, "t")


def test_an_endless_file_is_refused():
    from pathlib import Path

    with pytest.raises(UserError, match="larger than the limit"):
        read_mapping(Path("/dev/zero"))
