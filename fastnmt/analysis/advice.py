"""Mistakes in a test set that would explain a poor score, whatever the model's quality."""

from collections.abc import Iterator, Mapping, Sequence

from fastnmt.analysis.unknown import words_of
from fastnmt.training.alignment import find_misalignment
from fastnmt.training.survey import survey_text

# The share of a system's words that the sources hold, less the share that the references do. It is
# about -0.7 for translations, even poor ones, and 0.7 where the sides are swapped.
_SOURCE_LEAD = 0.3
_FEWEST_WORDS = 100
_ENOUGH_LINES = 500
_UNKNOWN_SHARE = 0.1  # A test set like a training text of some size has a few percent.


def find_mistakes(
    sources: Sequence[str],
    references: Sequence[Sequence[str]],
    systems: Mapping[str, Sequence[str]],
) -> Iterator[str]:
    """`systems` has each one's translations, by its name."""
    for number, lines in enumerate(references, 1):
        if found := find_misalignment(survey_text(zip(sources, lines, strict=True), 2, 1).blocks):
            which = f"reference {number}" if references[1:] else "the reference"
            yield f"the source and {which} are probably misaligned: {found}"
    source, reference = set(_words(sources)), set(_words(references[0]))
    for name, lines in systems.items():
        words = _words(lines)
        lead = sum((word in source) - (word in reference) for word in words)
        if len(words) >= _FEWEST_WORDS and lead > _SOURCE_LEAD * len(words):
            yield (
                f"{name} writes in the source's language, not the reference's: the two are "
                "probably swapped, here or in training"
            )


def judge_unknown(count: int, words: int) -> Iterator[str]:
    """From how many of the sources' words training did not teach."""
    if words >= _FEWEST_WORDS and count > _UNKNOWN_SHARE * words:
        yield (
            f"{count / words:.0%} of the source's words are unknown: the training text or the "
            "vocabulary is too small, or is of another domain or language than the test set"
        )


def _words(lines: Sequence[str]) -> list[str]:
    """Of evenly spaced lines. Marks and numbers belong to no language."""
    lines = lines[:: 1 + len(lines) // _ENOUGH_LINES]
    return [
        word for line in lines for word in words_of(line.lower()) if any(map(str.isalpha, word))
    ]
