"""SentencePiece subwords."""

import io
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import sentencepiece

from fastnmt.errors import InputError, ModelError

# Characters for each token of a limit. Such a start is enough to refuse a huge text by.
_GLANCE = 64


def _utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise InputError(f"{text[:60]!a} is not valid Unicode; check its encoding") from None


class Tokenizer:
    """Text to token ids and back. Normalisation is part of the serialised `proto`."""

    def __init__(self, proto: bytes) -> None:
        self.proto = proto
        self._processor = sentencepiece.SentencePieceProcessor()
        try:
            self._processor.LoadFromSerializedProto(proto)
        except RuntimeError:
            raise ModelError("the vocabulary is not a SentencePiece model") from None
        self.eos: int = self._processor.eos_id()
        if self.eos < 0:
            raise ModelError("the vocabulary has no end-of-sentence token")

    def __len__(self) -> int:
        return int(self._processor.get_piece_size())

    def encode(self, text: str) -> list[int]:
        """Token ids, ending with EOS."""
        return [*self._processor.encode(_utf8(text)), self.eos]

    def encode_within(self, text: str, limit: int) -> list[int] | None:
        """`encode`, or None if there are more than `limit` tokens before the EOS."""
        glance = _GLANCE * limit
        if len(text) > glance and len(self.encode(text[:glance])) > 2 * limit:
            return None
        ids = self.encode(text)
        return ids if len(ids) <= limit + 1 else None

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._processor.decode(ids)) if ids else ""

    @cached_property
    def pieces(self) -> list[str]:
        """By id."""
        return list(self._processor.id_to_piece(list(range(len(self)))))

    def normalize(self, text: str) -> str:
        """The text as `encode` sees it."""
        return str(self._processor.normalize(_utf8(text)), "utf-8").replace("▁", " ").strip(" ")

    def suppressed(self) -> list[int]:
        """Ids that search must not choose: UNK, and the bytes that decode to control characters."""
        control_bytes = (self._processor.piece_to_id(f"<0x{byte:02X}>") for byte in range(0x20))
        return sorted({self._processor.unk_id(), *control_bytes})


def learn_tokenizer(lines: Iterable[str], size: int) -> Tokenizer:
    """Learn at most `size` pieces; fewer if the text does not hold that many."""
    model = io.BytesIO()
    sentencepiece.set_min_log_level(2)
    normalizer = sentencepiece.SentencePieceNormalizer(
        norm_map=list(_rules()),
        add_dummy_prefix=True,
        escape_whitespaces=True,
        remove_extra_whitespaces=True,
    )
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=model,
            normalizer=normalizer,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=0.9999,
            byte_fallback=True,
            eos_id=0,
            unk_id=1,
            bos_id=-1,
        )
    except (RuntimeError, ValueError) as error:
        if "required_chars" not in str(error):
            raise
        raise InputError(
            f"vocab_size={size} cannot hold the text's characters and the 256 bytes; raise it"
        ) from None
    return Tokenizer(model.getvalue())


def _rules() -> Iterator[tuple[str, str]]:
    """NFC, with one kind of space and of apostrophe, and without invisible characters.

    SentencePiece's own NFKC would turn Chinese punctuation into ASCII.
    """
    composed: dict[str, str] = {}
    for character in map(chr, range(1, sys.maxunicode + 1)):
        if character.isspace():
            if character != " ":
                yield character, " "
        elif character in "\u2018\u2019\u02bc":
            yield character, "'"
        elif character in "\u00ad\u200b\u2060\ufeff" or unicodedata.category(character) == "Cc":
            yield character, ""
        elif (parts := unicodedata.normalize("NFD", character)) != character:
            # Also half-composed spellings, which Vietnamese keyboards produce.
            halves = (unicodedata.normalize("NFC", parts[:i] + parts[i + 1 :]) + parts[i]
                      for i in range(1, len(parts)))  # fmt: skip
            for spelling in (character, parts, *halves):
                composed[spelling] = unicodedata.normalize("NFC", spelling)
    yield from ((old, new) for old, new in composed.items() if old != new)
