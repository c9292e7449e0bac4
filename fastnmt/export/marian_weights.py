"""Where each of Marian's weights goes in the cgru architecture."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from fastnmt.export.importing import State, Weights
from fastnmt.models.config import CellKind, ModelConfig

# In the order of the readout's inputs.
_READOUT_NORMS = "decoder.normalize_token", "decoder.hidden.normalize", "decoder.normalize_context"

Product = tuple[Tensor, Tensor]
"""The weight and the bias of a product whose place the caller chooses."""


class Rearranger:
    """Marian multiplies row vectors from the left, so its matrices are ours transposed.

    It normalises a product before it adds the bias, so there the bias becomes the norm's.
    """

    def __init__(self, weights: Weights, config: ModelConfig) -> None:
        self._weights, self._config = weights, config
        self._state: State = {}

    def everything(self, omit_bias: bool) -> State:
        self._embeddings()
        if not omit_bias:
            self._state["output_bias"] = self._vector("decoder_ff_logit_l2_b")
        self._encoder()
        self._decoder()
        return self._state

    def _matrix(self, name: str) -> Tensor:
        return self._weights[name].T

    def _vector(self, name: str) -> Tensor:
        return self._weights[name].flatten()

    def _gates(self, kind: CellKind, name: str, is_vector: bool = False) -> Tensor:
        """A cell's weight or bias, with its gates in our order."""
        read = self._vector if is_vector else self._matrix
        if kind == "lstm":
            forget, enter, candidate, output = read(name).chunk(4)
            return torch.cat([enter, forget, candidate, output])
        # The candidate has its own matrices, but one gain covers all three gates.
        return read(name) if "gamma" in name else torch.cat([read(name), read(name + "x")])

    def _place(self, name: str, *products: Product) -> None:
        weights, biases = zip(*products, strict=True)
        self._state |= {f"{name}.weight": torch.cat(weights), f"{name}.bias": torch.cat(biases)}

    def _dense(self, norm: str, weight: str, bias: str, gain: str) -> Product:
        if not self._config.layer_norm:
            return self._matrix(weight), self._vector(bias)
        self._place(norm, (self._vector(gain), self._vector(bias)))
        return self._matrix(weight), torch.zeros_like(self._vector(bias))

    def _cell(
        self, ours: str, theirs: str, kind: CellKind, has_input: bool, resets_bias: bool
    ) -> Tensor:
        """Places all but the input's product, and returns the bias that belongs to that."""
        bias = self._gates(kind, f"{theirs}_b", is_vector=True)
        is_normed, none = self._config.layer_norm, torch.zeros_like(bias)
        self._state[f"{ours}.weight"] = self._gates(kind, f"{theirs}_U")
        if is_normed:
            gain = self._gates(kind, f"{theirs}_gamma2", is_vector=True)
            self._state[f"{ours}.normalize_state.weight"] = gain
        if resets_bias and kind == "gru":
            self._state[f"{ours}.normalize_state.bias" if is_normed else f"{ours}.bias"] = bias
            bias = none
        if not has_input:
            self._state[f"{ours}.constant"] = bias
        elif is_normed:
            gain = self._gates(kind, f"{theirs}_gamma1", is_vector=True)
            self._place(f"{ours}.normalize_input", (gain, bias))
            return none
        return bias

    def _cells(
        self, ours: str, theirs: Iterable[str], kind: CellKind, resets_bias: bool = False
    ) -> Product:
        """A cell and its transitions. Returns the input's product."""
        names = iter(theirs)
        first = next(names)
        bias = self._cell(ours, first, kind, True, resets_bias)
        for i, name in enumerate(names):
            self._cell(f"{ours}.transitions.{i}", name, kind, False, resets_bias)
        return self._gates(kind, f"{first}_W"), bias

    def _embeddings(self) -> None:
        config, weights, state = self._config, self._weights, self._state
        state["target_embedding"] = weights["Wemb" if config.tie_source else "decoder_Wemb"]
        if not config.tie_source:
            state["source_embedding"] = weights["encoder_Wemb"]
        if config.tie_output:
            return
        if "decoder_ff_logit_l2_W" in weights:  # Older Marians store it this way round.
            state["output_weight"] = self._matrix("decoder_ff_logit_l2_W")
        else:
            state["output_weight"] = weights["decoder_ff_logit_l2_Wt"]

    def _encoder(self) -> None:
        config, both = self._config, ("encoder_bi", "encoder_bi_r")
        for layer in range(config.encoder_layers):
            if config.directions in ("separate", "alternating"):
                towers = [[stack] for stack in both]
            else:
                towers = [["encoder"] if layer else list(both)]
            for tower, stacks in enumerate(towers):
                ours = f"encoder.towers.{tower}.layers.{layer}"
                inputs = [
                    self._cells(
                        f"{ours}.cells.{i}", self._encoder_names(stack, layer), config.encoder_cell
                    )
                    for i, stack in enumerate(stacks)
                ]
                self._place(f"{ours}.gates", *inputs)

    def _encoder_names(self, stack: str, layer: int) -> Iterator[str]:
        """The first layer has no number, and nor has its first cell."""
        stack += f"_l{layer + 1}" if layer else ""
        yield f"{stack}_cell1" if layer else stack
        yield from _numbered(stack, 2, self._config.encoder_transitions)

    def _decoder(self) -> None:
        config, kind, state = self._config, self._config.decoder_cell, self._state
        start = (f"decoder_ff_state_{part}" for part in ("W", "b", "gamma"))
        self._place("decoder.initial.linear", self._dense("decoder.initial.normalize", *start))
        first = self._cells("decoder.first", ["decoder_cell1"], kind)
        names = _numbered("decoder", 2, 1 + config.decoder_transitions)
        second = self._cells("decoder.cell", names, kind, resets_bias=True)
        for i in range(config.decoder_layers - 1):
            names = _numbered(f"decoder_l{i + 2}", 1, 1 + config.upper_transitions)
            self._place(f"decoder.upper_gates.{i}", self._cells(f"decoder.upper.{i}", names, kind))

        token, top, context = (
            self._dense(norm, *(f"decoder_ff_logit_l1_{part}{i}" for part in ("W", "b", "gamma")))
            for i, norm in enumerate(_READOUT_NORMS)
        )
        state["decoder.hidden.linear.weight"] = top[0]
        self._place("decoder.feed", first, (token[0], token[1] + top[1]))

        attention = "decoder.attention"
        keys = self._dense(
            f"{attention}.normalize_keys", "decoder_Wc_att", "decoder_b_att", "decoder_att_gamma1"
        )
        # The weights of attention sum to one, so a bias on every value is a bias on the context.
        self._place(f"{attention}.memory", keys, second, context)
        state[f"{attention}.query.weight"] = self._matrix("decoder_W_comb_att")
        state[f"{attention}.score"] = self._vector("decoder_U_att")
        if config.layer_norm:
            state[f"{attention}.normalize_query.weight"] = self._vector("decoder_att_gamma2")


def _numbered(stack: str, start: int, count: int) -> Iterator[str]:
    return (f"{stack}_cell{i}" for i in range(start, start + count))
