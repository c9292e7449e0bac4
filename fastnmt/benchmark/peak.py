"""The machine's peak, and the work that is counted against it."""

from collections.abc import Sequence

from fastnmt import _native
from fastnmt.models import ModelConfig


def measure_peak(precision: str, threads: int) -> float:
    """Multiply-adds a second: one thread's best on registers alone, times the threads."""
    kernels = _native.Kernels()
    return threads * max(kernels.peak(precision) for _ in range(10))


def multiply_adds_as_written(config: ModelConfig, lengths: Sequence[int], rows: int) -> int:
    """What the published equations' matrix products need, for these sources and decoder rows."""
    embedding, encoder, decoder = config.embedding_size, config.encoder_size, config.decoder_size

    def gru(inputs: int, size: int) -> int:
        return 3 * size * (inputs + size)

    if config.encoder == "grconv":
        nodes = sum(length * (length - 1) // 2 for length in lengths)
        total = sum(lengths) * embedding * encoder + nodes * 2 * encoder * (encoder + 3)
        context = encoder
    else:
        directions = 2 if config.encoder == "bigru" else 1
        total = sum(lengths) * directions * gru(embedding, encoder)
        context = directions * encoder
    total += len(lengths) * context * decoder

    features = embedding + decoder + context
    if config.decoder == "cgru":
        total += sum(lengths) * context * config.attention_size
        row = gru(embedding, decoder) + gru(context, decoder)
        row += decoder * config.attention_size + features * embedding
    else:
        row = gru(embedding + context, decoder) + config.maxout_size * (2 * features + embedding)
    return total + rows * (row + embedding * config.target_vocab_size)
