"""Fast recurrent networks, and the translators built from them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastnmt.errors import DeviceError, InputError, LayerError, ModelError, TooLongError
from fastnmt.language_model import LanguageModel, Sample
from fastnmt.network import Network, load_layers
from fastnmt.translation import Translation
from fastnmt.translator import Translator

if TYPE_CHECKING:
    from fastnmt import nn as nn
    from fastnmt.export.layers import save_layers as save_layers
    from fastnmt.nn.swap import accelerate as accelerate

__all__ = [
    "DeviceError",
    "InputError",
    "LanguageModel",
    "LayerError",
    "ModelError",
    "Network",
    "Sample",
    "TooLongError",
    "Translation",
    "Translator",
    "load_layers",
]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    """These import torch, so they wait until they are asked for."""
    if name == "nn":
        return import_module("fastnmt.nn")
    if name == "accelerate":
        return import_module("fastnmt.nn.swap").accelerate
    if name == "save_layers":
        return import_module("fastnmt.export.layers").save_layers
    raise AttributeError(f"module 'fastnmt' has no attribute {name!r}")
