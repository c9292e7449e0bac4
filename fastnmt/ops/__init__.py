"""The operations that models are written in, their kernels, and their recording for export."""

from fastnmt.ops.training import has_fast_bf16

__all__ = ["has_fast_bf16"]
