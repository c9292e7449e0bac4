from fastnmt.text.sentences import Layout


def test_lines_keep_their_indentation_and_blank_ones_are_empty():
    layout = Layout(["\t a b", "  ", "", "c"], str.split)
    assert layout.line_of == [0, 0, 3]
    assert layout.join(map(str.upper, layout.sentences)) == ["\t A B", "", "", "C"]


def test_chinese_sentences_are_joined_without_a_space():
    assert Layout(["a b c"], str.split).join(["你好。", "OK.", "再见！"]) == ["你好。OK. 再见！"]
