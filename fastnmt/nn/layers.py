"""torch's recurrent layers and cells, on the fused kernels."""

from collections.abc import Sequence
from operator import is_
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.fx import Proxy
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from fastnmt import frozen
from fastnmt.errors import InputError, LayerError
from fastnmt.frozen import FORMS, Cell, Form, Frozen, split_state
from fastnmt.nn.frozen import FrozenLayer, Watch, refuse_gradients
from fastnmt.nn.frozen_gpu import FrozenOnGpu
from fastnmt.nn.stack import Stack, run_stack
from fastnmt.ops import backends, dispatch, dynamo

_Settings = tuple[Cell, Form, int, int, float]  # A Stack, which is too slow to make for every call.
_IN_TORCH = ("gru", "lstm")


class _Fused(nn.Module):
    """What the four share. `accelerate` changes a layer's class, so none needs its constructor."""

    _torch_class: ClassVar[Any]
    proj_size = 0
    _frozen: FrozenLayer | FrozenOnGpu | None = (
        None  # Set by `accelerate`; it then answers every call.
    )

    @property
    def _cell(self) -> Cell:
        return "lstm"

    def _stack(self) -> _Settings:
        raise NotImplementedError

    def _weight_names(self) -> Sequence[str]:
        raise NotImplementedError

    def _blank(self) -> Any:
        """A layer of the same shape, without values or dropout."""
        raise NotImplementedError

    def _weights(self) -> list[Tensor]:
        """Read at every call: no cache would notice an edit through `.data`."""
        own: Any = self._parameters  # Pruning and parametrisations move a weight out of these.
        return [own[name] if name in own else getattr(self, name) for name in self._weight_names()]

    def _deriving_hooks(self) -> dict[str, Any]:
        """The hooks that derive a weight only when the layer is called, by that weight's name."""
        return {
            hook._tensor_name if isinstance(hook, BasePruningMethod) else hook.name: hook
            for hook in self._forward_pre_hooks.values()
            if isinstance(hook, BasePruningMethod | SpectralNorm | WeightNorm)
        }

    def _has_own_forward(self) -> bool:
        return type(self).forward not in (_Layer.forward, _Cell.forward)

    def _run(self, input: Any, hx: Any, lengths: Any = None, resets: Any = None) -> Any:
        if isinstance(input, Proxy):  # torch.fx keeps whole only the modules of torch.nn.
            tracer: Any = input.tracer
            extras = {
                k: x for k, x in {"lengths": lengths, "resets": resets}.items() if x is not None
            }
            if self._has_own_forward():  # It is being traced, and must not run a second time.
                return tracer.create_proxy("call_method", "_run", (self, input, hx), extras)
            return tracer.create_proxy(
                "call_module", tracer.path_of_module(self), (input, hx), extras
            )
        if self._frozen is not None:
            if not torch.compiler.is_compiling() and self._frozen.watch.has_changed():
                self._run_frozen_in(self._frozen.precision)
            result = self._frozen.forward(input, hx, lengths=lengths, resets=resets)
            if torch.is_grad_enabled():
                refuse_gradients(result, list(self.parameters()))
            return result
        stack, weights = self._stack(), self._weights()
        cell, form, layers, directions, dropout = stack
        h, c = split_state(cell, hx)
        tensors = [input, h, c, *weights]
        transformed = dispatch.is_transformed()
        if (
            self.proj_size
            or transformed
            or backends.FORCED not in (None, "cpu")
            or dispatch.is_recorded()
            or not dispatch.are_plain(tensors)
        ):
            has_extras = lengths is not None or resets is not None or cell not in _IN_TORCH
            if not (has_extras or transformed) and self._torch_is_better(weights[0]):
                if torch.compiler.is_dynamo_compiling() and not torch.compiler.is_exporting():
                    return self._in_torch_unseen(input, hx)
                return self._torch_class.forward(self, input, hx)
        elif not (dropout or dispatch.need_gradients(tensors) or torch.is_autocast_enabled("cpu")):
            # Inference: one call, which checks its own arguments.
            output, h, c, _ = frozen.KERNELS.forward(
                cell, weights, layers, directions, FORMS[form],
                input, h, c, lengths, None, resets, dispatch.threads(), False,
            )  # fmt: skip
            state = h if c is None else (h, c)
            return state if output is None else (output, state)
        return run_stack(Stack(*stack), weights, input, hx, lengths, resets)

    def _in_torch_unseen(self, input: Any, hx: Any) -> Any:
        """Outside the graph, as torch's own layer would be."""
        return self._torch_class.forward(self, input, hx)

    def _torch_is_better(self, weight: Tensor) -> bool:
        """Where the alternative is the reference loop, or a trace that only fastnmt could load."""
        if self.proj_size or dispatch.is_jit_tracing():
            return True
        if backends.FORCED and not (backends.FORCED == "cuda" and weight.is_cuda):
            return False
        uncovered = not weight.is_cpu or weight.dtype == torch.float64
        return uncovered and not dispatch.is_exporting_onnx()

    def freeze(
        self, precision: str = "fp32", threads: int | None = None, *, backend: str | None = None
    ) -> FrozenLayer | FrozenOnGpu:
        """An immutable copy for inference.

        On the CPU it is prepacked in "fp32" or "int8". `threads` defaults to torch's number for
        tensors, and to every core for NumPy arrays. On a CUDA device it is in "fp32", "fp16" or
        "bf16", and `backend="cuda"` asks for the persistent GRU.
        """
        if self.proj_size:
            raise LayerError("an LSTM with proj_size cannot be frozen")
        if backend not in (None, "cuda"):
            raise InputError(f"backend is {backend!r}; it must be None or 'cuda'")
        for hook in self._deriving_hooks().values():
            hook(self, None)
        weights, persistent = self._weights(), (backend or backends.FORCED) == "cuda"
        if weights[0].is_meta:
            raise LayerError("its weights are on the meta device; load them before freezing")
        if persistent or weights[0].is_cuda:
            return FrozenOnGpu(self, precision, persistent).resembling(self)
        cell, form, layers, directions, _ = self._stack()
        arrays = [weight.detach().float().cpu().numpy() for weight in weights]
        packed = Frozen(cell, arrays, layers, directions == 2, form, precision, threads)
        return FrozenLayer(packed, weights[0].dtype).resembling(self)

    def extra_repr(self) -> str:
        frozen = "" if self._frozen is None else f", frozen={self._frozen.precision}"
        return super().extra_repr() + frozen

    def _run_frozen_in(self, precision: str) -> None:
        copy = self.freeze(precision)
        originals = getattr(self, "parametrizations", {}).values()
        copy.watch = Watch([module._parameters for module in (self, *originals)])
        vars(self)["_frozen"] = copy  # Not a submodule: the model keeps its shape.


dynamo.disable(_Fused, "_in_torch_unseen")


class _Layer(_Fused, nn.RNNBase):
    def _stack(self) -> _Settings:
        return (
            self._cell,
            "batch_first" if self.batch_first else "time_first",
            self.num_layers,
            2 if self.bidirectional else 1,
            self.dropout if self.training and self.num_layers > 1 else 0.0,
        )

    def _weight_names(self) -> Sequence[str]:
        return self._flat_weights_names

    def _weights(self) -> list[Tensor]:
        weights = super()._weights()
        flat: Any = self._flat_weights
        if all(map(is_, weights, flat)):
            return weights
        # Weight drop may write into this list. torch obeys it until a weight itself is replaced.
        pairs = zip(self._flat_weight_refs, weights, strict=True)
        return list(flat) if all(ref is not None and ref() is x for ref, x in pairs) else weights

    def _blank(self) -> Any:
        sizes = self.input_size, self.hidden_size, self.num_layers, self.bias, self.batch_first
        options: Any = {"bidirectional": self.bidirectional, "device": "meta"}
        if self._cell == "lstm":
            return LSTM(*sizes, **options)
        return GRU(*sizes, **options, reset_after=self._cell == "gru")

    def forward(
        self, input: Any, hx: Any = None, *, lengths: Any = None, resets: Any = None
    ) -> Any:
        """torch's call. Beyond it:

        Args:
            lengths: (batch,) integers, zero allowed. Padding is not read, and its output is zero.
            resets: boolean, shaped like the input without its last axis. Where it is true, a new
                sequence starts in that row, from a zero state.
        """
        return self._run(input, hx, lengths, resets)


class _Cell(_Fused, nn.RNNCellBase):
    def _stack(self) -> _Settings:
        return self._cell, "cell", 1, 1, 0.0

    def _weight_names(self) -> Sequence[str]:
        return ("weight_ih", "weight_hh", "bias_ih", "bias_hh")

    def _weights(self) -> list[Tensor]:
        weights: list[Any] = super()._weights()
        if weights[2] is None and weights[3] is None:
            return weights[:2]
        return [weights[0].new_zeros(len(weights[0])) if x is None else x for x in weights]

    def _blank(self) -> Any:
        arguments = self.input_size, self.hidden_size, len(self._weights()) == 4, "meta"
        if self._cell == "lstm":
            return LSTMCell(*arguments)
        return GRUCell(*arguments, reset_after=self._cell == "gru")

    def forward(self, input: Any, hx: Any = None) -> Any:
        return self._run(input, hx)


class _Gru(_Fused):
    reset_after = True

    def __init__(self, *args: Any, reset_after: bool = True, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.reset_after = reset_after

    @property
    def _cell(self) -> Cell:
        return "gru" if self.reset_after else "gru_reset_before"

    def extra_repr(self) -> str:
        return super().extra_repr() + ("" if self.reset_after else ", reset_after=False")


class GRU(_Gru, _Layer, nn.GRU):
    """`torch.nn.GRU`. With `reset_after=False` it is Cho's GRU, which is also ONNX's default."""

    _torch_class = nn.GRU


class LSTM(_Layer, nn.LSTM):
    """`torch.nn.LSTM`."""

    _torch_class = nn.LSTM


class GRUCell(_Gru, _Cell, nn.GRUCell):
    """`torch.nn.GRUCell`. With `reset_after=False` it is Cho's GRU."""

    _torch_class = nn.GRUCell

    def __init__(  # Spelled out, because `skip_init` looks for `device`.
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        reset_after: bool = True,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, device, dtype, reset_after=reset_after)


class LSTMCell(_Cell, nn.LSTMCell):
    """`torch.nn.LSTMCell`."""

    _torch_class = nn.LSTMCell
