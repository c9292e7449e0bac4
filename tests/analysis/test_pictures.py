import json
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
import pytest
import torch

from fastnmt import Translator
from fastnmt.analysis.attention import draw_attention, find_attention
from fastnmt.analysis.figures import save
from fastnmt.analysis.fonts import families_for
from fastnmt.analysis.labels import label_tokens
from fastnmt.analysis.tree import LEFT, NEW, RIGHT, Parser, Structure, edges
from tests.text_models import save_text_model

SENTENCE = "one two three (four) five"


def svg_texts(path):
    return [node.text for node in ElementTree.parse(path).findall(".//{*}text")]


def papers_gates(model, ids):
    """From the equations, in float64, over the whole pyramid with its EOS."""
    encoder, size = model.double().encoder, model.config.encoder_size
    nodes, levels = list(encoder.leaves(model.source_embedding[ids])), []
    while nodes[1:]:
        below, nodes, gates = nodes, [], []
        for left, right in pairwise(below):
            sums = encoder.weight @ torch.cat([left, right]) + encoder.bias
            w = sums[size:].softmax(0)
            w = (w == w.max()).double() if model.config.hard_gates else w
            nodes.append(w[0] * sums[:size].relu() + w[1] * left + w[2] * right)
            gates.append(w.numpy())
        levels.append(np.array(gates))
    return levels


@pytest.mark.parametrize("changes", [{}, {"hard_gates": True}, {"reverse_source": True}], ids=str)
def test_gates_follow_the_papers_equations(tmp_path, changes):
    model = save_text_model(tmp_path / "m", "grconv", **changes)
    *ids, eos = Translator(tmp_path / "m").source_tokenizer.encode(SENTENCE)
    is_reversed = model.config.reverse_source
    wanted = papers_gates(model, [*(ids[::-1] if is_reversed else ids), eos])
    found = Parser(tmp_path / "m").parse(SENTENCE).gates
    assert [len(level) for level in found] == [6, 5, 4, 3, 2, 1]
    for level, theirs in zip(found, wanted, strict=False):
        theirs = theirs[:-1][::-1, [0, 2, 1]] if is_reversed else theirs[:-1]
        np.testing.assert_allclose(level, theirs, atol=1e-5)


def structure(*levels):
    weights = np.array([[0.8, 0.15, 0.05], [0.05, 0.8, 0.15], [0.15, 0.05, 0.8]])
    tokens = [f"▁{letter}" for letter in "abcd"]
    return Structure(tokens, [weights[list(level)] for level in levels], [])


def test_phrases_follow_the_largest_gates():
    def read(*levels):
        found = structure(*levels)
        return [found.spell(phrase) for phrase in found.phrases], found.dropped

    assert read([NEW] * 3, [LEFT, RIGHT], [NEW]) == (["a b", "c d", "a b c d"], [])
    assert read([NEW, NEW, RIGHT], [NEW, LEFT], [LEFT]) == (["a b", "b c", "a b c"], [3])
    assert read([LEFT, RIGHT, NEW], [NEW, NEW], [LEFT]) == (["a … c"], [1, 3])
    assert read([RIGHT, LEFT, NEW], [NEW, NEW], [LEFT]) == ([], [0, 2, 3])


def test_edges_are_those_above_the_threshold():
    found = structure([NEW] * 3, [LEFT, RIGHT], [NEW])
    assert sorted(weight for *_, weight in edges(found, 0.1, False)) == [0.15] * 6 + [0.8] * 6
    assert len(edges(found, 0.2, False)) == 6
    assert [node for node, *_ in edges(found, 0.1, True)] == [
        (1, 0),
        (1, 2),
        (2, 0),
        (2, 1),
        (3, 0),
    ]


@pytest.mark.parametrize("source", ["word", "spelling"])
def test_the_tree_command(tmp_path, analyze, source):
    save_text_model(tmp_path / "m", "grconv", source)
    record = json.loads(analyze("tree", "-m", "m", "one 你好 مرحبا <", "-o", "t.svg", "--json"))
    star = "*" * (source == "word")
    labels = ["one", f"你好{star}", f"مرحبا{star}", f"<{star}"]
    assert svg_texts(tmp_path / "t.svg")[:4] == labels
    assert [np.shape(level) for level in record["gates"]] == [(3, 3), (2, 3), (1, 3)]
    assert analyze("tree", "-m", "m", "one", "-o", "t.PNG", "--discrete") == ""
    assert (tmp_path / "t.PNG").read_bytes().startswith(b"\x89PNG")


def test_the_heat_map_holds_the_translators_weights(tmp_path, analyze, translator):
    record = json.loads(analyze("attention", "I like dogs.", "-o", "a.svg", "--json"))
    result = translator.translate("I like dogs.")
    assert (record["source"], record["target"]) == (result.source_tokens, result.tokens)
    np.testing.assert_allclose(record["weights"], result.attention, atol=1e-6)
    assert svg_texts(tmp_path / "a.svg")[:5] == ["I", "like", "dogs", ".", "</s>"]
    [image] = draw_attention(find_attention(translator, "I like dogs.")).axes[0].images
    np.testing.assert_array_equal(image.get_array(), result.attention)


def test_a_character_spelt_in_bytes_is_one_row_or_column(translator):
    found = find_attention(translator, "I like 狗", prefix="J'aime 猫")
    result = translator.translate("I like 狗", prefix="J'aime 猫")
    row, column = found.target.index("猫"), found.source.index("狗")
    wanted = result.attention[row : row + 3, column : column + 3].sum() / 3
    assert found.weights[row, column] == pytest.approx(wanted)
    np.testing.assert_allclose(found.weights.sum(1), 1, atol=1e-5)


@pytest.mark.filterwarnings("error")
def test_a_png_of_chinese_uses_an_installed_font(tmp_path, translator):
    if families_for({"狗"})[1]:
        pytest.skip("needs a Chinese font")
    save(draw_attention(find_attention(translator, "狗")), tmp_path / "a.png")
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_labels():
    tokens = ["▁zy", "gote", "s", ".", "▁", "你", "好", "▁مر", "حبا", "\b", "x" * 99]
    labels = [
        "zy",
        "-gote",
        "-s*",
        ".",
        "␣",
        "你",
        "好",
        "مر",
        "\u200f-حبا",
        "\ufffd",
        "x" * 31 + "…",
    ]
    assert label_tokens(tokens, [2]) == labels


@pytest.mark.parametrize(
    ("command", "preset", "text", "output", "message"),
    [
        ("tree", "cgru", "one", "a.svg", "a tree needs a grConv encoder (--preset grconv), and m"),
        ("attention", "grconv", "one", "a.svg", "a heat map needs attention, and m has none"),
        ("attention", "lm", "one", "a.svg", "a language model"),
        ("tree", "grconv", " ", "a.svg", "the sentence is empty"),
        ("attention", "cgru", " ", "a.svg", "the sentence is empty"),
        ("tree", "grconv", "one " * 257, "a.svg", "the sentence is longer than the limit of 256"),
        ("attention", "cgru", "one", "a.gif", "a.gif must end in .svg, .png or .pdf"),
        ("attention", "cgru", "one \U0010fffd", "a.png", "a PNG would show empty boxes"),
    ],
    ids=lambda value: value[:12],
)
def test_refusals(tmp_path, monkeypatch, refusal, command, preset, text, output, message):
    monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", list)
    save_text_model(tmp_path / "m", preset)
    assert message in refusal(command, "-m", "m", text, "-o", output)
    assert [path.name for path in tmp_path.iterdir()] == ["m"]
