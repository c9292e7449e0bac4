import pytest

from fastnmt.text.sentences import Layout, split_sentences


def test_lines_keep_their_indentation_and_blank_ones_are_empty():
    layout = Layout(["\t a b", "  ", "", "c"], str.split)
    assert layout.line_of == [0, 0, 3]
    assert layout.join(map(str.upper, layout.sentences)) == ["\t A B", "", "", "C"]


def test_chinese_sentences_are_joined_without_a_space():
    assert Layout(["a b c"], str.split).join(["你好。", "OK.", "再见！"]) == ["你好。OK. 再见！"]


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        ("en", ['He said: "Go home.', *["The café is open.", "(I like it.)"] * 30, 'Stop."']),
        ("en", ["See rule 9) again.", *["It isn't here."] * 40, "See (rule ten."]),
        ("zh", ["「我来了。", *["我喜欢狗。"] * 100, "再见。」"]),
    ],
)
def test_a_long_quotation_is_split(language, sentences):
    assert split_sentences((" " * (language != "zh")).join(sentences), language) == sentences


def test_a_short_quotation_stays_whole():
    quoting = 'He said "Go. Now." to them.'
    assert split_sentences(f"{quoting} I went.", "en") == [quoting, "I went."]
