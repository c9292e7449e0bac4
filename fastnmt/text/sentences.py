"""Lines to sentences, and their translations back to lines."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

_NEEDS_NO_SPACE = tuple("。！？」』）")
_LONGEST_QUOTATION = 400  # Characters.
_MARK = re.compile(
    r"""["'`()\[\]{}<>\u00ab\u00bb\u2018-\u201f\u2039\u203a\u3008-\u3011\uff08\uff09]"""
)
_OPENING = re.compile(rf"(?<!\S){_MARK.pattern}(?=\w)")


def split_sentences(text: str, language: str) -> list[str]:
    import sentencex  # Here, so that callers who never split do not wait for it.

    sentences = []
    for whole in sentencex.segment(language, text):
        # It keeps a quotation together, and one stray mark can make that a whole page.
        masked = _MARK.sub(" ", _OPENING.sub("X", whole)) if len(whole) > _LONGEST_QUOTATION else ""
        starts = [one["start_index"] for one in sentencex.get_sentence_boundaries(language, masked)]
        sentences += [whole[a:b].strip() for a, b in pairwise([0, *starts[1:], len(whole)])]
    return sentences


class Layout:
    """The `sentences` of some lines. `line_of` gives each one's index among the lines."""

    def __init__(self, lines: Sequence[str], split: Callable[[str], Iterable[str]]) -> None:
        self.sentences: list[str] = []
        self.line_of: list[int] = []
        self._indents = [line[: len(line) - len(line.lstrip())] for line in lines]
        for index, line in enumerate(lines):
            for sentence in split(line):
                self.sentences.append(sentence)
                self.line_of.append(index)

    def join(self, translations: Iterable[str]) -> list[str]:
        """The lines, indented as before, with a translation in place of each sentence."""
        parts: list[list[str]] = [[] for _ in self._indents]
        for index, text in zip(self.line_of, translations, strict=True):
            if not text:
                continue
            if not (line := parts[index]):
                line.append(self._indents[index])
            elif not line[-1].endswith(_NEEDS_NO_SPACE):
                line.append(" ")
            line.append(text)
        return ["".join(line) for line in parts]
