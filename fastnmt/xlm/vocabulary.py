"""One BPE vocabulary for all languages, in a SentencePiece model file."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import cycle, islice
from pathlib import Path

from fastnmt.errors import InputError, ModelError
from fastnmt.text.subwords import Subwords
from fastnmt.text.tokenizer import Tokenizer, learn_tokenizer
from fastnmt.training.survey import survey_text
from fastnmt.xlm.sampling import language_shares
from fastnmt.xlm.texts import Texts, by_language

DEFAULT_SIZE, DEFAULT_ALPHA, DEFAULT_SAMPLE = 8000, 0.5, 1_000_000
_MOST_BYTES = 1 << 28  # A vocabulary of a million tokens takes a tenth of this.
_MOST_LINE_BYTES = 4192  # SentencePiece passes over a longer line without a word.
_PART = re.compile(r".{1,1000}(?=\s|\Z)|.{1000}", re.DOTALL)  # To a word's end, if there is one.


def _sentences(lines: Iterable[str]) -> Iterator[tuple[str]]:
    for line in lines:
        is_long = len(line.encode(errors="surrogatepass")) > _MOST_LINE_BYTES
        yield from (
            (part,) for part in (_PART.findall(line) if is_long else [line]) if part.strip()
        )


def sample_languages(
    text: Mapping[str, Iterable[str]], alpha: float, most: int
) -> dict[str, list[str]]:
    """At most `most` sentences in all. Small languages repeat theirs to fill their shares."""
    if not 0 <= alpha <= 1:
        raise InputError(f"alpha is {alpha}; it must be from 0 to 1")
    if most < len(text):
        raise InputError(f"the sample is {most} sentences; it needs one for each language")
    counts, samples = [], {}
    for language, lines in text.items():
        survey = survey_text(_sentences(lines), 1, most)
        if not survey.lines:
            raise InputError(f"the text of {language} is empty")
        counts.append(survey.lines)
        samples[language] = [row[0] for row in survey.sample]
        # No language that comes later can raise the shares of these.
        ceilings = language_shares(counts, alpha) * most
        for sample, ceiling in zip(samples.values(), ceilings, strict=True):
            del sample[int(ceiling) + 1 :]
    shares = language_shares(counts, alpha)
    total = min(most, max(counts / shares))  # At which every sentence has been read.
    return {
        language: list(islice(cycle(sample), max(1, round(share * total))))
        for (language, sample), share in zip(samples.items(), shares, strict=True)
    }


def learn_vocabulary(
    text: Texts,
    size: int = DEFAULT_SIZE,
    alpha: float = DEFAULT_ALPHA,
    sample: int = DEFAULT_SAMPLE,
) -> Tokenizer:
    """At most `size` tokens, from lines and pairs. Its `proto` is the file's bytes."""
    if not text:
        raise InputError("there is no text to learn a vocabulary from")
    if not 0 < size < 1 << 24:
        raise InputError(f"the size is {size}; it must be from 1 to {(1 << 24) - 1:,}")
    samples = sample_languages(by_language(text), alpha, sample)
    return learn_tokenizer((line for lines in samples.values() for line in lines), size)


def load_vocabulary(path: str | os.PathLike[str]) -> Tokenizer:
    with Path(path).open("rb") as file:
        proto = file.read(min(os.fstat(file.fileno()).st_size or _MOST_BYTES, _MOST_BYTES))
    try:
        tokenizer = Subwords(proto)
    except ModelError:
        raise InputError(f"{path} is not a vocabulary; `fastnmt xlm vocab` makes one") from None
    return with_bytes(tokenizer, str(path))


def with_bytes(tokenizer: Tokenizer, name: str) -> Tokenizer:
    if "<0xFF>" not in tokenizer.pieces:  # Its UNK would then stand in text, and cannot be MASK.
        raise InputError(
            f"{name} was learnt without byte_fallback; make one with `fastnmt xlm vocab`"
        )
    return tokenizer
