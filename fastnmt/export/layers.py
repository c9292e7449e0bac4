"""A chain of PyTorch modules to a model file. docs/model-file.md defines the operations."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from fastnmt import _native
from fastnmt import nn as fused
from fastnmt.errors import ModelError
from fastnmt.export.model_file import ModelFile
from fastnmt.network import Network
from fastnmt.nn.frozen import FrozenModule

_MOST_WIDTH = _native.MOST_INPUTS
_LARGEST = float(np.finfo(np.float32).max)
_DERIVING_HOOKS = BasePruningMethod, SpectralNorm, WeightNorm

_GRUS = nn.GRU, nn.GRUCell, fused.GRU, fused.GRUCell
_LSTMS = nn.LSTM, nn.LSTMCell, fused.LSTM, fused.LSTMCell
_PASSED = (
    nn.Identity, nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout,
    nn.FeatureAlphaDropout,
)  # fmt: skip
_ACTIVATIONS: dict[type, str] = {nn.ReLU: "relu", nn.Tanh: "tanh", nn.Sigmoid: "sigmoid"}
# Each gives an operation and its constants.
_CURVES: dict[type, Callable[[Any], tuple[Any, ...]]] = {
    nn.Hardtanh: lambda m: ("clamp", max(m.min_val, -_LARGEST), min(m.max_val, _LARGEST)),
    nn.ELU: lambda m: ("elu", 1, m.alpha, 1),
    nn.CELU: lambda m: ("elu", 1, m.alpha, 1 / m.alpha),
    nn.SELU: lambda _: ("elu", 1.0507009873554805, 1.6732632423543772, 1),
    nn.Softplus: lambda m: ("softplus", m.beta, min(m.threshold, _LARGEST)),
    nn.LogSigmoid: lambda _: ("softplus", -1, _LARGEST),
    nn.GELU: lambda m: ("gelu_tanh" if m.approximate == "tanh" else "gelu",),
    nn.SiLU: lambda _: ("silu",),
    nn.Mish: lambda _: ("mish",),
    nn.Hardsigmoid: lambda _: ("hard_sigmoid",),
    nn.Hardswish: lambda _: ("hard_swish",),
    nn.Softmax: lambda _: ("probabilities",),
    nn.LogSoftmax: lambda _: ("log_probabilities",),
}
_KNOWN = {
    *_GRUS, *_LSTMS, *_PASSED, *_ACTIVATIONS, *_CURVES,
    nn.Sequential, nn.Linear, nn.LayerNorm, nn.LeakyReLU, nn.PReLU,
}  # fmt: skip


def save_layers(
    modules: nn.Module | Iterable[nn.Module], path: str | os.PathLike[str], precision: str = "fp32"
) -> None:
    """Store modules that each feed the next, for `load_layers` and for the C library.

    A recurrent layer passes on its output, and all are stored as in evaluation mode.
    docs/streaming.md lists the modules. Any other raises a ModelError that names it, and nothing
    is written.
    """
    with ExitStack() as modes:
        file = _convert(list(_leaves(modules, "", modes))).with_precision(precision)
    try:
        Network(b"".join(file.parts()))  # A module's weights may belie its sizes.
    except ModelError as error:
        raise ModelError(f"cannot save these layers: {error}") from None
    file.save(Path(path))


def _convert(leaves: list[tuple[str, nn.Module, type]]) -> ModelFile:
    orders = {module.batch_first for _, module, _ in leaves if isinstance(module, nn.RNNBase)}
    if len(orders) > 1:
        raise ModelError("cannot save layers of which only some have batch_first=True")
    widths = [width for _, module, _ in leaves if (width := _input_width(module))]
    if not widths:
        raise ModelError("cannot save layers without a GRU, LSTM, Linear or LayerNorm among them")
    chain = _Chain(widths[0])
    for name, module, kind in leaves:
        try:
            chain.add(name, module, kind)
        except ModelError as error:
            raise _refusal(name, module, str(error)) from None
    manifest = {"about": {}, "network": {"inputs": widths[0], "ops": chain.ops}}
    return ModelFile(manifest | {"batch_first": any(orders)}, chain.tensors)


def _refusal(name: str, module: object, reason: str) -> ModelError:
    kind = type(module).__name__
    return ModelError(f"cannot save {f'module {name} ({kind})' if name else kind}: {reason}")


def _leaves(item: Any, name: str, modes: ExitStack) -> Iterator[tuple[str, nn.Module, type]]:
    """Each module in order, with its place and the known class that it behaves as.

    Each is in evaluation mode until `modes` closes. In training mode, reading a parametrised
    weight may drop some of it, or change the module.
    """
    if isinstance(item, nn.Module) and type(item) is not nn.ModuleList:
        for part in item.modules():
            modes.callback(setattr, part, "training", part.training)
            part.training = False
        kind = _kind(name, item)
        if kind is not nn.Sequential:
            yield name or "0", item, kind
            return
    elif not isinstance(item, Iterable) or isinstance(item, str | bytes | dict | set | Tensor):
        raise _refusal(name, item, "it is not a module, or a list of them")
    for i, child in enumerate(item):  # type: ignore[arg-type,var-annotated,unused-ignore]
        yield from _leaves(child, f"{name}.{i}" if name else str(i), modes)


def _kind(name: str, module: nn.Module) -> type:
    if isinstance(module, FrozenModule):
        raise _refusal(name, module, "it is frozen; save the live layer")
    kind: Any = next((base for base in type(module).__mro__ if base in _KNOWN), None)
    if kind is None:
        raise _refusal(
            name,
            module,
            "only a list or Sequential of GRU, LSTM, Linear, LayerNorm, activation and dropout "
            "modules can stream",
        )
    if getattr(module.forward, "__func__", None) is not kind.forward:
        raise _refusal(name, module, f"it has its own forward, which may not be {kind.__name__}'s")
    if type(module).__call__ is not kind.__call__:
        raise _refusal(name, module, f"it has its own __call__, which may not be {kind.__name__}'s")
    if any(map(nn.parameter.is_lazy, module.parameters(recurse=False))):
        raise _refusal(name, module, "its sizes are not known yet; run it once")
    before = module._forward_pre_hooks.values()
    if module._forward_hooks or not all(isinstance(hook, _DERIVING_HOOKS) for hook in before):
        raise _refusal(name, module, "it has a forward hook, which a file cannot hold")
    for hook in before:
        hook(module, None)  # These derive a weight only when the module is called.
    return kind  # type: ignore[no-any-return]


def _input_width(module: Any) -> int | None:
    """None for a module that takes any."""
    if isinstance(module, nn.RNNBase | nn.RNNCellBase):
        return module.input_size
    if isinstance(module, nn.LayerNorm):
        return module.normalized_shape[-1]
    return module.weight.shape[-1] if isinstance(module, nn.Linear) else None


class _Chain:
    def __init__(self, width: int) -> None:
        self.width = width  # Of the latest output.
        self.ops: list[dict[str, Any]] = []
        self.tensors: dict[str, NDArray[Any]] = {}

    def add(self, name: str, module: Any, kind: type) -> None:
        if (width := _input_width(module)) not in (None, self.width):
            raise ModelError(f"it takes {width} inputs, and what comes before gives {self.width}")
        if kind in _GRUS or kind in _LSTMS:
            self._recurrent(name, module, kind)
        elif kind is nn.Linear:
            self._linear(name, module.weight, module.bias)
        elif kind is nn.LayerNorm:
            self._normalize(name, module)
        elif kind in _ACTIVATIONS:
            last = self.ops[-1]["attributes"] if self.ops else {}
            if last.get("activation") == "none":
                last["activation"] = _ACTIVATIONS[kind]
            else:
                self._emit("activate", name, {}, activation=_ACTIVATIONS[kind])
        elif kind is nn.LeakyReLU or kind is nn.PReLU:
            slopes = module.weight if kind is nn.PReLU else torch.tensor([module.negative_slope])
            if len(slopes) not in (1, self.width):
                raise ModelError(f"it has {len(slopes)} slopes for {self.width} inputs")
            self._emit("leaky_relu", name, {"constants": slopes.expand(self.width)})
        elif kind in _CURVES:
            if getattr(module, "dim", -1) not in (-1, 2):
                raise ModelError(f"its dim is {module.dim}; only dim=-1 stays within a frame")
            if kind is nn.CELU and not module.alpha:
                raise ModelError("its alpha is 0")
            op, *constants = _CURVES[kind](module)
            self._emit(op, name, {"constants": torch.tensor(constants) if constants else None})

    def _recurrent(self, name: str, module: Any, kind: type) -> None:
        if getattr(module, "bidirectional", False):
            raise ModelError("it is bidirectional, so it needs frames that have not come yet")
        if getattr(module, "proj_size", 0):
            raise ModelError("an LSTM with proj_size cannot stream")
        is_cell = isinstance(module, nn.RNNCellBase)
        for suffix in [""] if is_cell else [f"_l{i}" for i in range(module.num_layers)]:
            w_ih, b_ih, w_hh, b_hh = (
                getattr(module, key + suffix, None)
                for key in ("weight_ih", "bias_ih", "weight_hh", "bias_hh")
            )
            self._linear(f"{name}.gates{suffix}", w_ih, b_ih)
            op, attributes = "lstm", {"reverse": False}
            if kind in _GRUS:
                op, attributes["reset_after"] = "gru", bool(getattr(module, "reset_after", True))
            self._emit(op, f"{name}.state{suffix}", {"weight": w_hh, "bias": b_hh}, **attributes)
            self.width = module.hidden_size

    def _linear(self, name: str, weight: Any, bias: Tensor | None) -> None:
        self._emit("linear", name, {"weight": weight, "bias": bias}, activation="none")
        self.width = len(weight)

    def _normalize(self, name: str, module: Any) -> None:
        if len(module.normalized_shape) != 1:
            raise ModelError(f"it normalises {module.normalized_shape}, which is more than a frame")
        if module.eps < 0:
            raise ModelError("its eps is negative")
        weights = {
            "weight": torch.ones(self.width) if module.weight is None else module.weight,
            "bias": torch.zeros(self.width) if module.bias is None else module.bias,
            "constants": torch.tensor([module.eps]),
        }
        self._emit("normalize", name, weights)

    def _emit(self, op: str, name: str, weights: dict[str, Any], **attributes: Any) -> None:
        stored = {key: f"{name}.{key}" for key, weight in weights.items() if weight is not None}
        for key, tensor_name in stored.items():
            self.tensors[tensor_name] = _array(key, weights[key])
        previous = self.ops[-1]["output"] if self.ops else "input"
        inputs = {"gates" if op in ("gru", "lstm") else "x": previous}
        self.ops.append(
            {
                "op": op,
                "output": name,
                "inputs": inputs,
                "weights": stored,
                "attributes": attributes,
            }
        )


def _array(key: str, tensor: Tensor) -> NDArray[np.float32]:
    if tensor.is_meta or tensor.is_complex():
        raise ModelError(f"its {key} holds no real numbers")
    if not all(1 <= size <= _MOST_WIDTH for size in tensor.shape):
        raise ModelError(
            f"its {key} has the shape {tuple(tensor.shape)}; sizes go from 1 to {_MOST_WIDTH:,}"
        )
    array = tensor.detach().float().cpu().contiguous().numpy()
    if not np.isfinite(array).all():
        raise ModelError(f"its {key} holds NaN or infinity")
    return array
