"""What a translator returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from fastnmt.alignment import align, as_rows
from fastnmt.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Untokenized(NamedTuple):
    """A source whose tokens nobody has asked for yet. It pickles as them, not as its tokenizer."""

    text: str
    tokenizer: Tokenizer

    def tokens(self) -> list[str]:
        return self.tokenizer.tokens(self.text)

    def __reduce__(self) -> tuple[object, ...]:
        return list, (self.tokens(),)


@dataclass(slots=True)
class Translation:
    text: str
    tokens: list[str]  # With the EOS unless it `hit_length_limit`.
    log_prob: float
    score: float  # log_prob, normalised for length.
    hit_length_limit: bool = False
    alternatives: list["Translation"] = field(default_factory=list)  # The next best, in order.
    _source: list[str] | Untokenized = field(default_factory=list, repr=False, compare=False)
    _attention: bytes = field(default=b"", repr=False)

    @property
    def source_tokens(self) -> list[str]:
        """As written, with the EOS."""
        if isinstance(self._source, Untokenized):
            self._source = self._source.tokens()
        return self._source

    @property
    def attention(self) -> "NDArray[np.float32] | None":
        """Weights, (tokens, source_tokens). None if the model has none or none were kept."""
        import numpy as np  # Here, because it would double the time to a first translation.

        if not self._attention:
            return None
        return np.frombuffer(self._attention, np.float32).reshape(len(self.tokens), -1).copy()

    @property
    def alignment(self) -> list[tuple[int, int]] | None:
        """(source word, target word) for each word of `text`, from 0. None without attention."""
        if not self._attention:
            return None if self.tokens else []
        target = self.tokens if self.hit_length_limit else self.tokens[:-1]
        return align(self.source_tokens[:-1], target, as_rows(self._attention, len(self.tokens)))

    def __str__(self) -> str:
        return self.text
