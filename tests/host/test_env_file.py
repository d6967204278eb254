import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubejoin.host import env_file, words

TRICKY = "ab -=#;$`'\"\\\t\n"


@pytest.mark.parametrize(
    ("text", "variables"),
    [
        ("A=1\n  B = two words  \n", {"A": "1", "B": "two words"}),
        ("# A=1\n; B=2\nno assignment\nC=\nD", {"C": ""}),
        ("A=1\nA=2", {"A": "2"}),
        ("export A=1\n1B=2\n", {}),
        ('A="x \\\n y"\nB=x\\\ny', {"A": "x  y", "B": "xy"}),
        ("A='x\\\ny'", {"A": "x\\\ny"}),
        ('A="\\" \\$ \\n"', {"A": '" $ \\n'}),
        ('A=x="y z"', {"A": 'x="y z"'}),
        ("A=\"x\" 'y' # z", {"A": "xy# z"}),
        ('A="x\nB=y', {"A": "x\nB=y"}),
        ("A=x\\  \n", {"A": "x "}),
    ],
)
def test_parsing(text, variables):
    assert env_file.parse(text) == variables


@given(st.text(TRICKY))
def test_a_value_survives_its_assignment(value):
    assert env_file.parse(env_file.assignment("A", value) + "B=1") == {"A": value, "B": "1"}


@given(st.text(TRICKY), st.text(TRICKY), st.data())
def test_a_splice_changes_one_value_and_no_other_line(spelt, new, data):
    text = f"# Kept.\nB='1'\nA={spelt}"
    before = env_file.parse(text)
    end = data.draw(st.integers(0, len(before["A"])))
    start = data.draw(st.integers(0, end))
    after = env_file.spliced(text, "A", start, end, new)
    assert env_file.parse(after) == before | {"A": before["A"][:start] + new + before["A"][end:]}
    assert after.startswith("# Kept.\nB='1'\nA=")


@given(st.lists(st.text(TRICKY)))
def test_quoted_words_split_again(listed):
    assert [word.text for word in words.split(" ".join(map(words.quote, listed)))] == listed
