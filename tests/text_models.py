"""Tiny random models that read and write text."""

from fastnmt.export.pytorch import export_model
from fastnmt.text.tokenizer import learn_tokenizer
from tests.support import tiny_model, toy_pairs

ENGLISH, FRENCH = zip(*toy_pairs(50), ("one, two (three).", "un, deux (trois)."), strict=True)


def save_text_model(path, preset="cgru", source="word", target="word", unk_bias=0, seed=0):
    """Returns the PyTorch model."""
    tokenizers = learn_tokenizer(ENGLISH, 300, source), learn_tokenizer(FRENCH, 300, target)
    sizes = {"source_vocab_size": len(tokenizers[0]), "target_vocab_size": len(tokenizers[1])}
    model = tiny_model(preset, seed=seed, tie_source=False, **sizes)
    model.output_bias[tokenizers[1].unk] += unk_bias
    export_model(model, tokenizers).save(path)
    return model
