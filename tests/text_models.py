"""Tiny random models that read and write text."""

from fastnmt.export.pytorch import export_model
from fastnmt.text.tokenizer import learn_tokenizer
from tests.support import tiny_model, toy_pairs

ENGLISH, FRENCH = zip(*toy_pairs(50), ("one, two (three).", "un, deux (trois)."), strict=True)


def save_text_model(path, preset="cgru", source="word", unk_bias=0, eos_bias=0, **changes):
    """Returns the PyTorch model. It writes French words."""
    writer = learn_tokenizer(FRENCH, 300, "word")
    reader = writer if preset == "lm" else learn_tokenizer(ENGLISH, 300, source, width=7)
    if source == "spelling":
        changes |= {"source_input": "characters", "word_width": reader.width}
    sizes = {"source_vocab_size": len(reader), "target_vocab_size": len(writer)}
    model = tiny_model(preset, tie_source=False, **sizes, **changes)
    model.output_bias[writer.unk] += unk_bias
    model.output_bias[writer.eos] += eos_bias
    export_model(model, (reader, writer)).save(path)
    return model
