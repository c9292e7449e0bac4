"""English and French captions that are not translations of each other, and XLM models of them."""

from functools import cache

import numpy as np

from bench.experiments.runs import finished, read_rows, write_lines
from bench.experiments.xlm_text import vocabulary_file
from fastnmt import Translator
from fastnmt.analysis.bootstrap import Bootstrap, Scorer, bleu
from fastnmt.text.corpus import read_lines
from fastnmt.xlm.names import as_pair
from fastnmt.xlm.pretraining import pretrain
from fastnmt.xlm.translation import train_translator

_VALID = 300


@cache
def halves():
    """English from the first half of Multi30k's pairs, and French from the second."""
    rows = read_rows("train")
    middle = len(rows) // 2
    return {"en": [en for en, _ in rows[:middle]], "fr": [fr for _, fr in rows[middle:]]}


def vocabulary(options):
    return vocabulary_file(options.folder / "xlm-captions.vocabulary", halves(), 4000)


def pretrained(options, objective, name=None, **settings):
    en, fr = zip(*read_rows("valid")[:_VALID], strict=True)
    return finished(
        pretrain,
        options.folder / f"xlm-captions-{name or objective}",
        halves(),
        {"en": en, "fr": fr},
        options.threads,
        vocabulary=vocabulary(options),
        objectives=[objective],
        preset="small",
        settings={"updates": 5000, "stream_length": 32} | settings,
    )


def translator(options, name, start, text, updates, directions=()):
    """`start` is "random", "embeddings" (MLM's), "clm" or "mlm"."""
    objective = "mlm" if start == "embeddings" else start
    return finished(
        train_translator,
        options.folder / f"xlm-{name}-{start}",
        text,
        {"en-fr": read_rows("valid")[:_VALID]},
        options.threads,
        vocabulary=vocabulary(options),
        directions=directions,
        preset="small",
        init_from=None if start == "random" else pretrained(options, objective),
        embeddings_only=start == "embeddings",
        settings={"updates": updates, "batch_tokens": 512, "valid_every": updates // 5},
    )


def test_side(language):
    return [source for source, _ in read_rows("test", language, "de")]


def translated(options, run, direction):
    """The test captions, at beam 5."""
    path, (source, target) = run / f"test.{direction}.txt", as_pair(direction)
    if not path.exists():
        languages = {"source_language": source, "target_language": target}
        model = Translator(run, threads=options.threads, **languages)
        write_lines(path, [result.text for result in model.translate(test_side(source))])
    return list(read_lines(path))


def resampled_bleu(outputs, language):
    """For each of `outputs`, its test BLEU and then those of paired resamples."""
    scorer = Scorer([test_side(language)])
    counts = np.stack([scorer.counts(lines) for lines in outputs.values()], 1)
    scores = bleu(Bootstrap(counts).sums(np.ones(len(counts), bool)))
    return dict(zip(outputs, scores.T, strict=True))
