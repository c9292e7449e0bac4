"""One vector for each word from each layer of a frozen model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fastnmt.analysis.probing.tokens import Tokens
from fastnmt.models import ModelConfig, Seq2Seq, initialize
from fastnmt.models.encoders import RecurrentEncoder
from fastnmt.models.parts import joined
from fastnmt.ops import functional as ops
from fastnmt.ops.training import training_kernels
from fastnmt.training.batches import group_by_length

Side = Literal["encoder", "decoder"]
Moment = Literal["after", "before"]
Pool = Literal["last", "first", "mean"]

EMBEDDING, SELF_ATTENTION, OUTPUT = "0", "self-attention", "output"
_BATCH_TOKENS = 2048


class View(NamedTuple):
    """Which states stand for a word."""

    side: Side = "encoder"
    state: Moment = "after"  # The decoder's: after it has read the word, or as it predicts it.
    pool: Pool = "last"  # Of a word's tokens, in the order that they are read.


class Input(NamedTuple):
    words: Tokens
    source: NDArray[np.int32] | None = None  # For a translator's decoder.


def layer_names(config: ModelConfig, side: Side) -> list[str]:
    """From the bottom up. The top is `OUTPUT` where that is more than the last cells' state."""
    if side == "decoder":
        has_output = config.attention != "none" or config.decoder_residual != "none"
        return [*map(str, range(config.decoder_layers + 1)), *[OUTPUT] * has_output]
    if config.encoder != "recurrent":
        return [EMBEDDING] * (not config.is_language_model)
    return [
        EMBEDDING,
        *[SELF_ATTENTION] * bool(config.self_attention_layers),
        *map(str, range(1, config.encoder_layers + 1)),
        *[OUTPUT] * (config.encoder_projection or config.encoder_residual != "none"),
    ]


def control_config(config: ModelConfig, side: Side) -> ModelConfig:
    """The untrained model's. Equal encoders get equal ones, whatever their decoders."""
    if side == "decoder":
        return config
    return replace(
        config,
        target_vocab_size=1,
        target_input="table",
        tie_source=False,
        decoder="stack",
        decoder_size=1,
        decoder_layers=1,
        start="zeros",
        feeding="none",
        attention="summary",
        window="global",
        length_ratio=1,
    )


def untrained(model: Seq2Seq, side: Side, seed: int) -> Seq2Seq:
    """The same side as training would start it, with the default initialisation."""
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        control = Seq2Seq(control_config(model.config, side))
        initialize(control, "scaled", 0)
    if control.spellings is not None and model.spellings is not None:
        control.spell_targets(model.spellings)
    return control.eval()


@torch.no_grad()
def word_states(
    model: Seq2Seq, inputs: Sequence[Input], view: View, layers: Sequence[str]
) -> dict[str, Tensor]:
    """Each layer's (words, width), with the words in the order of `inputs`."""
    starts = np.cumsum([0, *(len(one.words.sizes) for one in inputs)])
    found: dict[str, Tensor] = {}
    for group in _batches(model.config, inputs):
        batch = [inputs[i] for i in group]
        rows = torch.from_numpy(np.concatenate([np.arange(*starts[i : i + 2]) for i in group]))
        with training_kernels(model.output_weight, bf16=False):
            if view.side == "encoder":
                tokens = _encode(model, batch, layers)
            else:
                tokens = _decode(model, batch, view.state, layers)
        for layer in layers:
            vectors = _pooled(tokens[layer], batch, _end(model.config, view))
            if layer not in found:
                found[layer] = torch.empty(int(starts[-1]), vectors.shape[1])
            found[layer][rows] = vectors
    return found


def _batches(config: ModelConfig, inputs: Sequence[Input]) -> Iterator[list[int]]:
    lengths = [
        (0 if source is None else len(source) // config.source_width, words.sizes.sum() + 1)
        for words, source in inputs
    ]
    for group in group_by_length(np.array(lengths), _BATCH_TOKENS, 0, np.random.default_rng(0)):
        yield group.tolist()


def _padded(rows: Sequence[NDArray[np.int32]], width: int = 1) -> tuple[Tensor, Tensor]:
    ids = pad_sequence([torch.from_numpy(row) for row in rows], True, ops.NO_TOKEN).long()
    return ids, torch.tensor([len(row) // width for row in rows])


def _encode(model: Seq2Seq, batch: Sequence[Input], layers: Sequence[str]) -> dict[str, Tensor]:
    """Each layer's (sentences, time, width), in the written order."""
    config, encoder = model.config, model.encoder
    ids, lengths = _padded([one.words.ids for one in batch], config.source_width)
    x, read = model.embed_source(ids, lengths)
    found = {EMBEDDING: x}
    if isinstance(encoder, RecurrentEncoder) and set(layers) != {EMBEDDING}:
        source = encoder.forward(x, read)
        found |= {SELF_ATTENTION: encoder.attend(x, read), OUTPUT: source.tokens}
        for number, (cells, _directions) in enumerate(source.layers, 1):
            found[str(number)] = joined([state[..., : config.encoder_size] for state in cells])
    if config.reverse_source:
        return {name: ops.reverse(value, lengths) for name, value in found.items()}
    return found


def _decode(
    model: Seq2Seq, batch: Sequence[Input], state: Moment, layers: Sequence[str]
) -> dict[str, Tensor]:
    """Likewise, with teacher forcing. Step t reads token t - 1, and predicts token t."""
    config, decoder = model.config, model.decoder
    target, _ = _padded([one.words.ids for one in batch])
    x = model.embed_target(torch.nn.functional.pad(target[:, :-1], (1, 0), value=ops.NO_TOKEN))
    found = {EMBEDDING: x}
    if set(layers) != {EMBEDDING}:
        sources = [one.words.ids if one.source is None else one.source for one in batch]
        source, lengths = _padded(sources, 1 if config.is_language_model else config.source_width)
        memory, states = model.encode(source, lengths)
        steps = []
        for fed in decoder.feed.forward(x).unbind(1):
            states, features, _weights = model.step(fed, states, memory, lengths)
            cells = map(decoder.cell.output, states[: config.decoder_layers])
            steps.append([*cells, decoder.readout(features)])
        names = [*map(str, range(1, config.decoder_layers + 1)), OUTPUT]
        for name, values in zip(names, zip(*steps, strict=True), strict=True):
            found[name] = torch.stack(values, dim=1)
    return {name: value[:, int(state == "after") :] for name, value in found.items()}


def _end(config: ModelConfig, view: View) -> Pool:
    """The pool, in the written order."""
    if view.side == "decoder" and view.state == "before":
        return "first"  # Any later state has read part of the word.
    if view.side == "encoder" and config.reverse_source and view.pool != "mean":
        return "first" if view.pool == "last" else "last"
    return view.pool


def _pooled(tokens: Tensor, batch: Sequence[Input], pool: Pool) -> Tensor:
    sizes = torch.from_numpy(np.concatenate([one.words.sizes for one in batch])).long()
    counts = torch.tensor([int(one.words.sizes.sum()) for one in batch])
    real = tokens[torch.arange(tokens.shape[1]) < counts[:, None]]
    if pool == "mean":
        return torch.segment_reduce(real, "mean", lengths=sizes)
    return real[sizes.cumsum(0) - (sizes if pool == "first" else 1)]
