"""Lines to sentences, and their translations back to lines."""

from collections.abc import Callable, Iterable, Sequence

_NEEDS_NO_SPACE = tuple("。！？」』）")


def split_sentences(text: str, language: str) -> list[str]:
    import sentencex  # Here, so that callers who never split do not wait for it.

    return [sentence.strip() for sentence in sentencex.segment(language, text)]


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
