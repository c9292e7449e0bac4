"""Where each of OpenNMT-py's weights goes in the stacked architecture."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from fastnmt.export.importing import Options, State, Weights
from fastnmt.models import ModelConfig

_TABLE = "{}.embeddings.make_embedding.emb_luts.0.weight"
_ATTENTION: dict[str, Any] = {"dot": "dot", "general": "general", "mlp": "additive"}


def rearrange(
    weights: Weights, options: Options, vocabularies: tuple[int, int], start: int
) -> tuple[ModelConfig, State]:
    """`start` is the id that OpenNMT-py feeds to the first step."""
    source, target = (weights[_TABLE.format(side)] for side in ("encoder", "decoder"))
    output = weights["generator.weight"]
    size, is_both = output.shape[1], options.get("encoder_type") == "brnn"
    attention = _ATTENTION[options.get("global_attention", "general")]
    config = ModelConfig(
        source_vocab_size=vocabularies[0],
        target_vocab_size=vocabularies[1],
        embedding_size=max(source.shape[1], target.shape[1]),
        tie_source=torch.equal(source, target),
        tie_output=torch.equal(target, output) and source.shape[1] <= size,
        encoder_cell=options.get("rnn_type", "LSTM").lower(),
        encoder_size=size // 2 if is_both else size,
        encoder_layers=options.count("enc_layers"),
        directions="both" if is_both else "forward",
        read_eos=False,
        decoder="stack",
        decoder_cell=options.get("rnn_type", "LSTM").lower(),
        decoder_size=size,
        decoder_layers=options.count("dec_layers"),
        start="bridge" if options.get("bridge") else "copy",
        feeding="output" if options.get("input_feed", 1) else "none",
        readout="linear" if attention == "additive" else "tanh",
        attention=attention,
        attention_size=size,
    )
    state = {"output_bias": weights["generator.bias"]}
    state |= _encoder(weights, config) | _decoder(weights, config) | _attention(weights, config)
    if config.start == "bridge":
        state |= _bridge(weights, config)
    if not config.tie_output:
        state["output_weight"] = output
    _place_embeddings(state, config, source, target, start)
    return config, state


def _place_embeddings(
    state: State, config: ModelConfig, source: Tensor, target: Tensor, start: int
) -> None:
    """Our first step embeds to zeros, so the start token's embedding moves to the origin.

    The biases make up for that. A tied output layer shifts all logits alike, which changes nothing.
    """

    def widen(x: Tensor) -> Tensor:  # Our two sides' embeddings have one width.
        return pad(x, (0, config.embedding_size - x.shape[1]))

    origin = target[start]
    state["target_embedding"] = widen(target - origin)
    if not config.tie_source:
        state["source_embedding"] = widen(source)
    readers = {"decoder.feed": True, "encoder.towers.0.layers.0.gates": config.tie_source}
    for name, is_moved in readers.items():
        if is_moved:
            state[f"{name}.bias"] = state[f"{name}.bias"] + state[f"{name}.weight"] @ origin
        state[f"{name}.weight"] = widen(state[f"{name}.weight"])


def _cell(
    weights: Weights, kind: str, ours: str, theirs: str, state: State
) -> tuple[Tensor, Tensor]:
    """Places the state's product in `state`, and returns the input's weight and bias."""
    weight, bias = (weights[theirs.format(f"{part}_ih")] for part in ("weight", "bias"))
    state[f"{ours}.weight"], own = (weights[theirs.format(f"{p}_hh")] for p in ("weight", "bias"))
    if kind == "lstm":
        return weight, bias + own
    state[f"{ours}.bias"] = own
    return weight, bias


def _encoder(weights: Weights, config: ModelConfig) -> State:
    state: State = {}
    suffixes = ["", "_reverse"] if config.directions == "both" else [""]
    for layer in range(config.encoder_layers):
        ours, theirs = f"encoder.towers.0.layers.{layer}", f"encoder.rnn.{{}}_l{layer}"
        inputs = [
            _cell(weights, config.encoder_cell, f"{ours}.cells.{i}", theirs + suffix, state)
            for i, suffix in enumerate(suffixes)
        ]
        weight, bias = map(torch.cat, zip(*inputs, strict=True))
        state |= {f"{ours}.gates.weight": weight, f"{ours}.gates.bias": bias}
    return state


def _decoder(weights: Weights, config: ModelConfig) -> State:
    state: State = {}
    is_fed = config.feeding == "output"
    for layer in range(config.decoder_layers):
        theirs = f"decoder.rnn.layers.{layer}.{{}}" if is_fed else f"decoder.rnn.{{}}_l{layer}"
        ours = f"decoder.upper.{layer - 1}" if layer else "decoder.cell"
        weight, bias = _cell(weights, config.decoder_cell, ours, theirs, state)
        if is_fed and not layer:
            weight, state["decoder.feedback.weight"] = weight.tensor_split(
                [-config.decoder_size], 1
            )
        gates = f"decoder.upper_gates.{layer - 1}" if layer else "decoder.feed"
        state |= {f"{gates}.weight": weight, f"{gates}.bias": bias}
    return state


def _attention(weights: Weights, config: ModelConfig) -> State:
    ours, theirs = "decoder.attention", "decoder.attn"
    values, top = weights[f"{theirs}.linear_out.weight"].chunk(2, dim=1)
    state, keys = {"decoder.hidden.linear.weight": top}, []
    if config.attention == "general":  # It projects each query; the transpose projects the keys.
        keys = [weights[f"{theirs}.linear_in.weight"].T]
    elif config.attention == "additive":
        keys = [weights[f"{theirs}.linear_context.weight"]]
        biases = [weights[f"{theirs}.linear_{name}.bias"] for name in ("query", "out")]
        state[f"{ours}.memory.bias"] = torch.cat(biases)
        state[f"{ours}.query.weight"] = weights[f"{theirs}.linear_query.weight"]
        state[f"{ours}.score"] = weights[f"{theirs}.v.weight"].flatten()
    return state | {f"{ours}.memory.weight": torch.cat([*keys, values])}


def _bridge(weights: Weights, config: ModelConfig) -> State:
    """OpenNMT-py lays the layers' h side by side, and then their c, each with its own matrix.

    After a bidirectional encoder that matrix is half as wide, and serves each half in turn.
    """
    parts, halves = 1 + (config.encoder_cell == "lstm"), 1 + (config.directions == "both")
    blocks = [f"encoder.bridge.{part}" for part in range(parts) for _ in range(halves)]
    weight = torch.block_diag(*(weights[f"{block}.weight"] for block in blocks))  # type: ignore[no-untyped-call]
    bias = torch.cat([weights[f"{block}.bias"] for block in blocks])
    # Ours go layer by layer, and a shallower decoder takes the lowest.
    order = torch.arange(len(bias)).view(parts, config.encoder_layers, -1).transpose(0, 1)
    rows, columns = order[: config.decoder_layers].flatten(), order.flatten()
    return {"decoder.bridge.weight": weight[rows][:, columns], "decoder.bridge.bias": bias[rows]}
