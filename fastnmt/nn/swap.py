"""Swapping a model's recurrent layers for the fused ones."""

import inspect
import logging
from functools import cache
from typing import Any

from torch import nn
from torch.nn.utils import parametrize

from fastnmt.errors import InputError
from fastnmt.nn.layers import GRU, LSTM, GRUCell, LSTMCell

_FUSED: dict[type, type] = {fused._torch_class: fused for fused in (GRU, LSTM, GRUCell, LSTMCell)}
# What torch's `forward` calls, and ours does not.
_BYPASSED = [
    "check_forward_args",
    "check_hidden_size",
    "check_input",
    "get_expected_cell_size",
    "get_expected_hidden_size",
    "permute_hidden",
    "_update_flat_weights",
]
_log = logging.getLogger("fastnmt")


def accelerate[Model: nn.Module](model: Model, freeze: str | None = None) -> Model:
    """Make every torch GRU, LSTM and cell in `model` fused, in place, and return the model.

    Only each layer's class changes: parameters, hooks, sharing and optimisers are untouched. A
    layer that is skipped is logged as a warning, with the reason. With `freeze`, a precision,
    the layers run prepacked copies of their weights, which only `load_state_dict` renews.
    Without it, they go back to their live weights.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; expected a torch.nn.Module")
    if freeze not in (None, "fp32", "int8", "fp16", "bf16"):
        raise InputError(
            f"freeze is {freeze!r}; it must be None, fp32, int8, or on a GPU fp16 or bf16"
        )
    found = False
    for name, module in model.named_modules():
        reason = _swap(module)
        if not reason and isinstance(module, tuple(_FUSED.values())):
            reason = _prepare(module, freeze)
        if reason:
            _log.warning("accelerate skipped %s: %s", name or "the model", reason)
        found |= bool(reason or _torch_base(type(module)))
    if not found:
        _log.warning("accelerate found no GRU or LSTM among the model's submodules")
    return model


def _swap(module: nn.Module) -> str | None:
    """Returns the reason if it is a recurrent layer that must stay as it is."""
    kind = parametrize.type_before_parametrizations(module)
    if isinstance(module, tuple(_FUSED.values())):
        return None
    if base := _torch_base(kind):
        if reason := _obstacle(module, kind, base):
            return reason
        try:
            fused = _fused_class(kind)
        except TypeError as error:  # From its metaclass or `__init_subclass__`.
            return f"{kind.__name__} cannot be derived from: {error}"
        if kind is not type(module):  # A parametrised layer has a class of its own, over `kind`.
            own = {key: x for key, x in vars(type(module)).items() if key != "__dict__"}
            fused = type(type(module).__name__, (fused,), own)
        module.__class__ = fused
    elif isinstance(module, nn.RNNBase | nn.RNNCellBase):
        return f"fastnmt has no {kind.__name__}"
    elif kind.__module__.startswith("torch.ao.") and kind.__name__.startswith(("GRU", "LSTM")):
        return "it is quantised by torch; use freeze='int8' on the original"
    return None


def _torch_base(kind: type) -> Any:
    return next((base for base in _FUSED if issubclass(kind, base)), None)


def _obstacle(module: nn.Module, kind: type, base: type) -> str | None:
    """Why putting our class just above torch's would change what it does, or gain nothing."""
    if "forward" in vars(module):
        return "its forward has been replaced"
    if kind is base:
        return None
    above = kind.__mro__[: kind.__mro__.index(base)]
    for forward in [vars(each)["forward"] for each in above if "forward" in vars(each)]:
        code = getattr(inspect.unwrap(forward), "__code__", None)
        # `super(type(self), self)` would start from the new class, and never get past `kind`.
        names = set(code.co_names if code else ())
        if not {"super", "forward"} <= names or names & {"__class__", "type"}:
            return f"{kind.__name__}.forward does not plainly call super().forward"
    ours = set(dir(_FUSED[base])) - set(dir(base)) - {"proj_size"}
    clashes = [name for name in sorted(ours) if name[:2] != "__" and hasattr(module, name)]
    clashes += [name for name in _BYPASSED if any(name in vars(each) for each in above)]
    return f"{kind.__name__} has its own {clashes[0]}" if clashes else None


@cache
def _fused_class(kind: type) -> type:
    """For a subclass of torch's layer, a subclass of that in which `super()` reaches ours."""
    if kind in _FUSED:
        return _FUSED[kind]

    def reduce(self: Any, protocol: int) -> tuple[Any, ...]:
        return _empty, (kind,), self.__getstate__()  # Pickle could not find this class by name.

    own = {"__reduce_ex__": reduce, "__doc__": kind.__doc__}
    return type(kind.__name__, (kind, _FUSED[_torch_base(kind)]), own)


def _empty(kind: type) -> Any:
    """Pickles refer to this by name."""
    return object.__new__(_fused_class(kind))


def _prepare(layer: Any, precision: str | None) -> str | None:
    if layer.proj_size:
        return "no kernel has proj_size, so it runs as in torch"
    if not precision:
        vars(layer).pop("_frozen", None)
        return None
    try:
        _check_own_weights(layer)
        layer._run_frozen_in(precision)
    except InputError as error:
        return f"it is fused but not frozen, because {error}"
    if _refreeze not in layer._load_state_dict_post_hooks.values():
        layer.register_load_state_dict_post_hook(_refreeze)
    return None


def _check_own_weights(layer: Any) -> None:
    """A weight that a wrapper assigns before each call may be missing, or left from training."""
    derived = {*layer._deriving_hooks(), *getattr(layer, "parametrizations", ())}
    flat = dict(zip(layer._weight_names(), getattr(layer, "_flat_weights", ()), strict=False))
    for name in layer._weight_names():
        if name in derived:
            continue
        if name not in layer._parameters or not all(
            isinstance(x, nn.Parameter | None) for x in (layer._parameters[name], flat.get(name))
        ):
            raise InputError(f"{name} is not a parameter, so it may change at any call")


def _refreeze(layer: Any, _: object) -> None:
    """A compiled model does not look at the parameters."""
    if layer._frozen is not None:
        layer._run_frozen_in(layer._frozen.precision)
