"""The states that a probe reads, against torch's own layers and the engine."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from fastnmt.analysis.probing.states import Input, View, layer_names, untrained, word_states
from fastnmt.analysis.probing.tokens import Tokens
from tests.models.variants import VARIANTS, sources_for, variant
from tests.support import load_engine, random_sources

SIZES = [[2, 1, 3, 1], [1], [1, 1, 1, 1, 1, 1, 1, 1, 2]]  # Each sentence's words, in tokens.
LENGTHS = [sum(sizes) + 1 for sizes in SIZES]


def states_of(model, sentences, view, sizes=SIZES, sources=None):
    sources = [np.array(ids, np.int32) for ids in sources] if sources else [None] * len(sizes)
    inputs = [
        Input(Tokens(np.array(ids, np.int32), np.array(own, np.int32)), source)
        for ids, own, source in zip(sentences, sizes, sources, strict=True)
    ]
    return word_states(model, inputs, view, layer_names(model.config, view.side))


def torch_layer(gates, cells):
    """torch.nn's layer with these weights."""
    is_lstm, size = cells[0].kind == "lstm", cells[0].size
    layer = (nn.LSTM if is_lstm else nn.GRU)(
        gates.weight.shape[1], size, bidirectional=len(cells) > 1
    )
    halves = gates.weight.chunk(len(cells)), gates.bias.chunk(len(cells))
    for weights, cell, matrix, bias in zip(layer.all_weights, cells, *halves, strict=True):
        values = matrix, cell.weight, bias, 0 * bias if is_lstm else cell.bias
        for to, value in zip(weights, values, strict=True):
            to.data = value
    return layer.requires_grad_(False)


@pytest.mark.parametrize("pool", ["last", "first", "mean"])
@pytest.mark.parametrize("name", ["belinkov", "sutskever", "cgru", "luong-both"])
def test_an_encoders_states_are_those_of_torchs_layers(name, pool):
    model, sentences = variant(name), random_sources(LENGTHS)
    config, wanted = model.config, {}
    for (*ids, eos), sizes in zip(sentences, SIZES, strict=True):
        step = -1 if config.reverse_source else 1
        layers = [model.source_embedding[[*ids[::step], *[eos] * config.read_eos]]]
        for layer in model.encoder.towers[0].layers:
            layers.append(torch_layer(layer.gates, layer.cells)(layers[-1])[0])
        for number, x in enumerate(layers):
            words = x[: len(ids)].split(sizes[::step])[::step]
            pooled = [{"last": w[-1], "first": w[0], "mean": w.mean(0)}[pool] for w in words]
            wanted.setdefault(str(number), []).extend(pooled)
    found = states_of(model, sentences, View(pool=pool))
    assert_close(found, {layer: torch.stack(rows) for layer, rows in wanted.items()})


@pytest.mark.parametrize("state", ["after", "before"])
def test_a_decoders_states_are_those_of_torchs_layers(state):
    model, sentences, wanted = variant("lm", decoder_layers=2), random_sources(LENGTHS), {}
    decoder = model.decoder
    for ids, sizes in zip(sentences, SIZES, strict=True):
        layers = [nn.functional.pad(model.target_embedding[ids], (0, 0, 1, 0))]
        for gates, cell in (decoder.feed, decoder.cell), (decoder.upper_gates[0], decoder.upper[0]):
            layers.append(torch_layer(gates, [cell])(layers[-1])[0])
        tokens_read = np.cumsum(sizes) - (np.array(sizes) if state == "before" else 0)
        for number, x in enumerate(layers):
            wanted.setdefault(str(number), []).append(x[tokens_read])
    found = states_of(model, sentences, View("decoder", state))
    assert_close(found, {layer: torch.cat(rows) for layer, rows in wanted.items()})


@pytest.mark.parametrize("name", [name for name in VARIANTS if name != "lm"])
def test_a_decoders_top_states_give_the_engines_scores(name, tmp_path):
    model, lengths = variant(name), [3, 6, 4]
    sources, targets = sources_for(model, [5, 2, 9]), random_sources(lengths, seed=1)
    sizes = [[1] * (n - 1) for n in lengths]
    before, after = (
        [*states_of(model, targets, View("decoder", state), sizes, sources).values()][-1]
        for state in ("before", "after")
    )
    scores, words = [], [n - 1 for n in lengths]
    for target, first, rest in zip(targets, before.split(words), after.split(words), strict=True):
        assert_close(first[1:], rest[:-1])
        x = torch.cat([first[:1], rest])
        x = x @ model.factor.weight.T if model.factor else x
        log_probs = (x @ model.output_weight.T + model.output_bias).log_softmax(-1)
        scores.append(float(log_probs[range(len(target)), target].sum()))
    assert scores == pytest.approx(load_engine(model, tmp_path).score(sources, targets), abs=1e-3)


@pytest.mark.parametrize("name", [name for name in VARIANTS if name != "lm"])
def test_every_encoder_and_its_control_ignore_the_rest_of_the_batch(name):
    model = variant(name)
    sentences = sources_for(model, LENGTHS)
    found = states_of(model, sentences, View())
    alone = states_of(model, sentences[:1], View(), SIZES[:1])
    assert_close({layer: x[: len(SIZES[0])] for layer, x in found.items()}, alone)
    control = states_of(untrained(model, "encoder", 1), sentences, View())
    for layer, x in found.items():
        assert control[layer].shape == x.shape
        assert not torch.allclose(control[layer], x)


def test_layers_are_named_from_the_bottom():
    def names(name, side="encoder"):
        return " ".join(layer_names(variant(name).config, side))

    assert names("belinkov-char") == "0 1 2"
    assert names("attention-gru") == "0 self-attention 1 output"
    assert names("britz-dense") == "0 1 2 3 output"
    assert (names("grconv"), names("lm")) == ("0", "")
    assert (names("luong", "decoder"), names("sutskever", "decoder")) == ("0 1 2 output", "0 1 2")
