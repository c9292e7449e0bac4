"""Swapping a model's recurrent layers for the fused ones."""

import logging
from typing import Any, TypeVar

from torch import nn
from torch.nn.utils import parametrize

from fastnmt.errors import InputError
from fastnmt.nn.layers import GRU, LSTM, GRUCell, LSTMCell

Model = TypeVar("Model", bound=nn.Module)

_FUSED: dict[type, type] = {fused._torch_class: fused for fused in (GRU, LSTM, GRUCell, LSTMCell)}
_log = logging.getLogger("fastnmt")


def accelerate(model: Model, freeze: str | None = None) -> Model:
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
    for name, module in model.named_modules():
        reason = _swap(module)
        if not reason and isinstance(module, tuple(_FUSED.values())):
            reason = _prepare(module, freeze)
        if reason:
            _log.warning("accelerate skipped %s: %s", name or "the model", reason)
    return model


def _swap(module: nn.Module) -> str | None:
    """Returns the reason if it is a recurrent layer that must stay as it is."""
    kind = parametrize.type_before_parametrizations(module)
    if isinstance(module, tuple(_FUSED.values())):
        return None
    if kind in _FUSED and "forward" in vars(module):
        return "its forward has been replaced"
    if kind is type(module) and kind in _FUSED:
        module.__class__ = _FUSED[kind]
    elif kind in _FUSED:  # A parametrised layer has a class of its own, which derives from torch's.
        own = {key: x for key, x in vars(type(module)).items() if key != "__dict__"}
        module.__class__ = type(type(module).__name__, (_FUSED[kind],), own)
    elif base := next((base for base in _FUSED if isinstance(module, base)), None):
        return f"{kind.__name__} is a subclass; derive it from fastnmt.nn.{base.__name__}"
    elif isinstance(module, nn.RNNBase | nn.RNNCellBase):
        return f"fastnmt has no {kind.__name__}"
    elif getattr(module, "original_name", None) in [base.__name__ for base in _FUSED]:
        return "it is TorchScript"
    elif kind.__module__.startswith("torch.ao.") and kind.__name__.startswith(("GRU", "LSTM")):
        return "it is quantised by torch; use freeze='int8' on the original"
    return None


def _prepare(layer: Any, precision: str | None) -> str | None:
    if layer.proj_size:
        return "no kernel has proj_size, so it runs as in torch"
    if not precision:
        vars(layer).pop("_frozen", None)
        return None
    try:
        _check_own_weights(layer)
        frozen = layer.freeze(precision)
    except InputError as error:
        return f"it is fused but not frozen, because {error}"
    if _refreeze not in layer._load_state_dict_post_hooks.values():
        layer.register_load_state_dict_post_hook(_refreeze)
    vars(layer)["_frozen"] = frozen  # Not a submodule: the model keeps its shape.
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
    if layer._frozen is not None:
        vars(layer)["_frozen"] = layer.freeze(layer._frozen.precision)
