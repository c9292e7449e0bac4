import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastnmt import InputError
from fastnmt.rescoring.moses import escape, parse_n_best, parse_phrases, unescape


@pytest.mark.parametrize(
    ("start", "text", "end"),
    [
        ("0 ||| le chat  ||| LM0= -1 TM0= -2.5 3e-2", "le chat", " ||| -4.5"),
        ("0 ||| a ||| d: 0 -1 lm: -5 w: -1", "a", "  ||| -4.5 ||| 0-0 1-1 ||| "),
        ("0|||a|||F= 1 sparse_a=1", "a", "|||-4.5"),
        ("0 |||  ||| F= -inf", "", " ||| -4.5"),
        ("0 ||| a |||", "a", "  ||| -4.5"),
        ("0 ||| a ||| b ||| F= 1", "a ||| b", " ||| -4.5"),
        ("0 ||| ||| a |||| ||| F= 1", "||| a ||||", " ||| -4.5"),
        ("0 ||| a ||| G= 2 ||| 3 ||| F= 1", "a ||| G= 2 ||| 3", " ||| -4.5"),
        ("0 ||| 1-1 ||| F= 1", "1-1", " ||| -4.5"),
        ("0 ||| a &#124; <b> $x$\t ||| F= 1", "a &#124; <b> $x$", " ||| -4.5"),
        ("0 ||| a b ||| 0-0 1-1 ||| WordScores= -1 -2 ||| F0= -3", "a b", " ||| -4.5"),
    ],
)
def test_a_feature_is_added_and_nothing_else_changes(start, text, end):
    [entry] = parse_n_best([start + end, " "], "list")
    assert (entry.id, entry.text, entry.total) == (0, text, -4.5)
    line = entry.with_score("NMT= -7")
    assert line == f"{start} NMT= -7{end}"
    [again] = parse_n_best([line], "list")
    assert (again.text, again.feature("NMT")) == (text, -7)
    assert again.with_total(2) == line.replace("-4.5", "2.000000")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 ||| a ||| F= 1", "expected `id ||| text"),
        ("1\t-1.0\t-0.5\ta", "expected `id ||| text"),
        ("-1 ||| a ||| F= 1 ||| 1", "the id is '-1'"),
        ("9" * 5000 + " ||| a ||| F= 1 ||| 1", "the id is '999"),
        ("0 ||| a ||| F= 1 ||| 1", "id 0 follows id 1; sort"),
        ("999999999 ||| a ||| F= 1 ||| 1", "id 999999999 follows id 1; at most"),
        ("1 ||| a ||| F= 1 ||| nan", "the total is 'nan'"),
        ("1 ||| a ||| F= 1 ||| 1e999", "the total is '1e999'"),
        ("1 ||| a ||| F= 1 |||", "the total is ''"),
        ("1 ||| a ||| b ||| 1", "the features are 'b'"),
        (f"1 ||| a ||| {'1 ' * 50_000}x ||| 1", "the features are '1 1"),
    ],
    ids=lambda value: value[:30],
)
def test_a_malformed_line_is_named(line, message):
    with pytest.raises(InputError) as raised:
        list(parse_n_best(["1 ||| a ||| F= 1 ||| 1", "", line], "list"))
    assert str(raised.value).startswith(f"list, line 3: {message}")


@pytest.mark.parametrize("line", ["a ||| b", "a ||| b ||| c ||| 1 2", "a ||| b ||| 3 ||| 1 2"])
def test_a_malformed_phrase_pair_is_named(line):
    with pytest.raises(InputError, match=r"^table, line 2: "):
        list(parse_phrases(["a ||| b ||| 0.1 0.2", line], "table"))


@given(st.lists(st.sampled_from(["|", "&", "amp;", "#124;", "lt;", "bar;", " ", "a"])).map("".join))
def test_escaping_is_undone(text):
    assert "|" not in escape(text)
    assert unescape(escape(text)) == text


def test_moses_escapes():
    assert unescape("l&apos;a &#91;&lt;&quot;&gt;&#93; &amp;lt; &x;") == "l'a [<\">] &lt; &x;"
