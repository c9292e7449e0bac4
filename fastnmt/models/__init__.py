"""The architectures, each written once in PyTorch for training and for export."""

from fastnmt.models.config import ModelConfig
from fastnmt.models.initialization import initialize
from fastnmt.models.presets import PRESETS, preset_values
from fastnmt.models.seq2seq import Seq2Seq

__all__ = ["PRESETS", "ModelConfig", "Seq2Seq", "initialize", "preset_values"]
