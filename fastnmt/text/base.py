"""What every kind of vocabulary offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from fastnmt.errors import InputError

SPACE = "▁"
EOS = "</s>"
UNK = "<unk>"
# In characters. With the limit on its tokens, this bounds a translation's size.
LONGEST_PIECE = 1 << 13

# Characters for each token of a limit. Such a start is enough to refuse a huge text by.
_GLANCE = 64


def utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise InputError(f"{text[:60]!a} is not valid Unicode; check its encoding") from None


class Tokenizer(ABC):
    """Text to token ids and back. `proto` is what a model file stores, normalisation included."""

    proto: bytes
    eos: int
    unk: int
    #: Ids for each token.
    width = 1

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.proto,)

    def __len__(self) -> int:
        return len(self.pieces)

    @property
    @abstractmethod
    def pieces(self) -> list[str]:
        """By id."""

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """`width` ids for each token, the last of which is EOS."""

    def encode_many(self, lines: Sequence[str], threads: int = 1) -> list[list[int]]:
        return [self.encode(line) for line in lines]

    def encode_within(self, text: str, limit: int) -> list[int] | None:
        """`encode`, or None if there are more than `limit` tokens before the EOS."""
        glance = _GLANCE * limit
        if len(text) > glance and len(self.encode(text[:glance])) > 2 * limit * self.width:
            return None
        ids = self.encode(text)
        return ids if len(ids) <= (limit + 1) * self.width else None

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str: ...

    @abstractmethod
    def tokens(self, text: str) -> list[str]:
        """Each token as written, even if unknown, with "▁" for a space before it. EOS is last."""

    @abstractmethod
    def normalize(self, text: str) -> str:
        """The text as `encode` sees it."""

    def suppressed(self) -> list[int]:
        """Ids that search must not choose."""
        return []
