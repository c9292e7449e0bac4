"""The architectures, each written once in PyTorch for training and for export."""

from fastnmt.models.config import PRESETS, ModelConfig
from fastnmt.models.seq2seq import Seq2Seq

__all__ = ["PRESETS", "ModelConfig", "Seq2Seq"]
