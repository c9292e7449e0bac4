"""The models' fast forms, against the papers' equations written plainly for one sentence."""

import pytest
import torch
from torch import cat, nn, sigmoid, stack, tanh

from fastnmt.errors import InputError
from fastnmt.models import PRESETS, Seq2Seq, initialize
from fastnmt.ops.functional import pad
from tests.support import tiny_model

SOURCE, TARGET = [5, 9, 2, 7, 7, 3, 8, 0], [4, 6, 1, 3, 3, 9, 2, 5, 8, 7, 0]


def check(model, hiddens, source=SOURCE):
    """`hiddens` are the output layer's inputs. The model gets a longer companion too."""
    hiddens = stack(hiddens)
    if model.factor:
        hiddens = hiddens @ model.factor.weight.T
    length = len(SOURCE)
    lengths = torch.tensor([length, 2 * length])
    logits = model(pad([source, source * 2]), lengths, pad([TARGET, [1, 0]]))[: len(TARGET)]
    torch.testing.assert_close(logits, hiddens @ model.output_weight.T + model.output_bias)


def previous_words(model):
    table = model.target_embedding
    return [torch.zeros_like(table[0]), *table[TARGET[:-1]]]


def affine(linear, x, rows=slice(None)):
    return linear.weight[rows] @ x + (0 if linear.bias is None else linear.bias[rows])


def gru(cell, x, h):
    (x_r, x_z, x_n), (u_r, u_z, u_n) = x.chunk(3), cell.weight.chunk(3)
    b_r, b_z, b_n = (0, 0, 0) if cell.bias is None else cell.bias.chunk(3)
    r, z = sigmoid(x_r + u_r @ h + b_r), sigmoid(x_z + u_z @ h + b_z)
    recurrent = r * (u_n @ h + b_n) if cell.kind == "gru" else u_n @ (r * h)
    return z * h + (1 - z) * tanh(x_n + recurrent)


def run_layer(layer, xs):
    outputs = []
    for i, (cell, backwards) in enumerate(zip(layer.cells, layer.directions, strict=True)):
        states = [xs.new_zeros(cell.size)]
        for x in xs.flip(0) if backwards else xs:
            gates = affine(layer.gates, x).chunk(len(layer.cells))[i]
            states.append(gru(cell, gates, states[-1]))
        outputs.append(stack(states[:0:-1] if backwards else states[1:]))
    return cat(outputs, dim=1)


def torch_lstm(pairs):
    """From each layer's input matrix, bias and cell."""
    lstm = nn.LSTM(pairs[0][0].shape[1], pairs[0][2].size, len(pairs)).double()
    for weights, (matrix, bias, cell) in zip(lstm.all_weights, pairs, strict=True):
        for to, value in zip(weights, (matrix, cell.weight, bias, 0 * bias), strict=True):
            to.data = value
    return lstm


def scores_of(attention, query, states):
    keys = stack([affine(attention.memory, h, slice(attention.key_size)) for h in states])
    if attention.query:
        query = attention.query.weight @ query
    if attention.kind == "additive":
        return tanh(keys + query) @ attention.score
    if attention.kind == "location":
        return query[: len(states)]
    return (states if attention.kind == "dot" else keys) @ query


def uses_of(attention, weights, states):
    """The context, and only then its products. Their bias is weighted like the states."""
    rows = slice(attention.key_size, None)
    bias = attention.memory.bias[rows] * weights.sum()
    return attention.memory.weight[rows] @ (weights @ states) + bias


def lstm_translator(model, embedded):
    config, decoder = model.config, model.decoder
    layers = model.encoder.towers[0].layers
    encoder = torch_lstm([(x.gates.weight, x.gates.bias, x.cells[0]) for x in layers])
    states, state = encoder(embedded)
    is_fed = config.feeding == "output"
    first = (
        cat([decoder.feed.weight, decoder.feedback.weight], 1) if is_fed else decoder.feed.weight
    )
    upper = decoder.upper_gates[0]
    lstm = torch_lstm(
        [(first, decoder.feed.bias, decoder.cell), (upper.weight, upper.bias, decoder.upper[0])]
    )
    outputs, positions = [torch.zeros_like(states[0])], torch.arange(len(states))
    for t, word in enumerate(previous_words(model)):
        [query], state = lstm((cat([word, outputs[-1]]) if is_fed else word)[None], state)
        if not (attention := decoder.attention):
            outputs.append(query)
            continue
        scores, reach = scores_of(attention, query, states), config.window_reach
        centre = torch.tensor(min(t, len(states) - 1))
        if config.window == "local_p":
            centre = len(states) * sigmoid(
                attention.share.weight @ tanh(attention.position.weight @ query)
            )
        if config.window != "global":
            scores[(positions - centre.round().clamp(max=len(states) - 1)).abs() > reach] = -1e9
        weights = scores.softmax(0)
        if config.window == "local_p":
            weights = weights * torch.exp(-((positions - centre) ** 2) / (2 * (reach / 2) ** 2))
        rest = uses_of(attention, weights, states)
        outputs.append(tanh(decoder.hidden.linear.weight @ query + rest))
    return outputs[1:]


@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        ("sutskever", {}),
        *[("luong", {"attention": kind}) for kind in ("dot", "general", "concat", "location")],
        *[("luong", {"window": kind, "window_reach": 2}) for kind in ("local_m", "local_p")],
        ("luong", {"feeding": "none"}),
    ],
)
def test_sutskever_and_luong(preset, changes):
    model = tiny_model(preset, **changes).double()
    check(model, lstm_translator(model, model.source_embedding[[*SOURCE[-2::-1], 0]]))


def test_belinkov_with_characters():
    model = tiny_model("belinkov-char").double()
    cnn, spelt = model.source_cnn, torch.randint(50, (len(SOURCE), 7))
    filters = cnn.filters.weight.view(21, 3, 5).transpose(1, 2)
    characters = model.source_embedding[spelt].transpose(1, 2)
    f = tanh(nn.functional.conv1d(characters, filters, cnn.filters.bias)).amax(2)
    for highway in cnn.highways:
        new, gate = (f @ highway.weight.T + highway.bias).chunk(2, 1)
        f = sigmoid(gate) * new.relu() + (1 - sigmoid(gate)) * f
    check(model, lstm_translator(model, f), spelt.flatten().tolist())


@pytest.mark.parametrize("preset", ["rnnenc", "bahdanau", "attention-gru"])
def test_cho_bahdanau_and_attention_gru(preset):
    model = tiny_model(preset).double()
    encoder, decoder, x = model.encoder, model.decoder, model.source_embedding[SOURCE]
    for query in encoder.queries:
        x = x + (x @ query.weight.T @ x.T / 19**0.5).softmax(1) @ x
    states = run_layer(encoder.towers[0].layers[0], x)
    if encoder.projection:
        states = stack([affine(encoder.projection, h).relu() for h in states])
    seen = {"rnnenc": states[-1], "bahdanau": states[0, 35:], "attention-gru": states.mean(0)}
    s, hiddens = tanh(affine(decoder.initial.linear, seen[preset])), []
    for word in previous_words(model):
        weights = torch.eye(len(states)).double()[-1]
        if preset != "rnnenc":
            weights = scores_of(decoder.attention, s, states).softmax(0)
        context, fed = uses_of(decoder.attention, weights, states), affine(decoder.feed, word)
        s = gru(decoder.cell, fed[:123] + context[:123], s)
        u = decoder.hidden.linear.weight @ s + context[123:]
        is_maxout = preset != "attention-gru"
        hiddens.append((u + fed[123:]).view(-1, 2).amax(1) if is_maxout else u.relu())
    check(model, hiddens)


@pytest.mark.parametrize("residual", ["none", "plain", "dense"])
def test_britz(residual):
    depth = {"encoder_layers": 3, "decoder_layers": 3}
    model = tiny_model("britz", encoder_residual=residual, decoder_residual=residual, **depth)
    decoder = model.double().decoder

    def added(xs):
        return {"none": 0, "plain": xs[-1], "dense": sum(xs)}[residual]

    tops = []
    for tower in model.encoder.towers:
        x = model.source_embedding[SOURCE]
        xs = [x @ tower.projection.weight.T if tower.projection else 0]
        for layer in tower.layers:
            xs.append(x := run_layer(layer, x) + added(xs))
        tops.append(x)
    states, s, fed_back, hiddens = cat(tops, 1), list(torch.zeros(3, 41).double()), 0, []
    for word in previous_words(model):
        entry = affine(decoder.feed, word) + fed_back
        gates, xs = entry[:123], [entry[123:] if residual != "none" else 0]
        for i, cell in enumerate([decoder.cell, *decoder.upper]):
            s[i] = gru(cell, affine(decoder.upper_gates[i - 1], xs[-1]) if i else gates, s[i])
            xs.append(s[i] + added(xs))
        weights = scores_of(decoder.attention, xs[-1], states).softmax(0)
        rest, fed_back = uses_of(decoder.attention, weights, states).tensor_split([41])
        hiddens.append(tanh(decoder.hidden.linear.weight @ xs[-1] + rest))
    check(model, hiddens)


def test_the_papers_sizes():
    with torch.device("meta"):
        sizes = {
            name: sum(p.numel() for p in Seq2Seq(config).parameters())
            for name, config in PRESETS.items()
        }
    # Counted from Cho et al.'s equations. Ours repeat the gates' and the readout's bias.
    assert sizes["rnnenc-paper"] == 72_489_861 + 4000
    assert sizes["sutskever-paper"] == pytest.approx(384e6, rel=0.001)
    for name, size in sizes.items():
        assert name.endswith("-paper") or (size < 8e6 and f"{name}-paper" in sizes)


def test_the_papers_initialisations():
    model = Seq2Seq(PRESETS["bahdanau"])
    initialize(model, "groundhog", 0.01)
    attention, block = model.decoder.attention, model.decoder.cell.weight[:256]
    torch.testing.assert_close(block @ block.T, torch.eye(256), atol=1e-5, rtol=0)
    assert model.decoder.feed.weight.std().item() == pytest.approx(0.01, rel=0.02)
    assert attention.query.weight.std().item() == pytest.approx(0.001, rel=0.02)
    assert not attention.score.any()
    initialize(model, "uniform", 0.08)
    assert block.abs().max().item() == pytest.approx(0.08, rel=0.01)
    initialize(model, "glorot", 1)
    assert block.std().item() == pytest.approx((1 / 256) ** 0.5, rel=0.02)


@pytest.mark.parametrize(
    ("preset", "changes", "message"),
    [
        ("cgru", {"decoder_layers": 0}, "decoder_layers is 0"),
        ("cgru", {"feeding": "output"}, "feeding needs decoder=stack"),
        ("grconv", {"attention": "additive"}, "only a summary"),
        ("britz", {"attention": "none", "feeding": "none"}, "never sees the source"),
        ("luong", {"decoder_size": 5}, "start=copy needs"),
        ("luong", {"source_input": "characters"}, "tie_source=false"),
    ],
)
def test_parts_that_do_not_fit_are_named(preset, changes, message):
    with pytest.raises(InputError, match=message):
        tiny_model(preset, **changes)
