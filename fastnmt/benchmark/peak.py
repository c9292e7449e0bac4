"""The machine's peak, and the work that is counted against it."""

from collections.abc import Sequence

import torch

from fastnmt import _native
from fastnmt.models import ModelConfig, Seq2Seq


def measure_peak(precision: str, threads: int) -> float:
    """Multiply-adds a second: one thread's best on registers alone, times the threads."""
    kernels = _native.Kernels()
    return threads * max(kernels.peak(precision) for _ in range(10))


def multiply_adds_as_written(config: ModelConfig, lengths: Sequence[int], rows: int) -> int:
    """What the published equations' matrix products need, for these sources and decoder rows."""
    with torch.device("meta"):
        model = Seq2Seq(config)
    tokens, windows = sum(lengths), config.word_width - config.filter_width + 1
    uses = {  # How often each matrix is applied, by the start of its name.
        "source_cnn.filters": tokens * windows,
        "source_cnn": tokens,
        "target_cnn.filters": rows * windows,
        "encoder.weight": sum(length * (length - 1) // 2 for length in lengths),  # grConv's.
        "encoder": tokens,
        "decoder.initial": len(lengths),
        "decoder.bridge": len(lengths),
        "": rows,
    }
    total = rows * model.output_weight.numel()
    for name, weight in model.named_parameters():
        if weight.dim() == 2 and "." in name:  # The others are tables.
            total += weight.numel() * next(uses[key] for key in uses if name.startswith(key))
    # The equations project keys once a token, and the context once a row.
    keys = model.decoder.attention.key_size * config.encoded_size if config.attends else 0  # type: ignore[union-attr]
    return total + keys * (tokens - rows)
