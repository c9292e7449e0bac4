"""SentencePiece vocabularies, of subwords or of single characters."""

import codecs
import io
from collections.abc import Callable, Iterable, Sequence
from functools import wraps

import sentencepiece

from fastnmt.errors import InputError, ModelError
from fastnmt.text import listed
from fastnmt.text.base import SPACE, Tokenizer, utf8
from fastnmt.text.normalization import replacements
from fastnmt.text.subword_checks import NOT_SENTENCEPIECE, check_growth

_BYTES = 256

CONTROL_BYTES = [f"<0x{byte:02X}>" for byte in range(0x20)]
"""The pieces that decode to control characters, such as a line break."""


def naming_damage[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Some damage to a SentencePiece model shows only when a text meets it."""

    @wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except (RuntimeError, UnicodeDecodeError):
            raise ModelError(listed.DAMAGED) from None

    return guarded


def load_processor(proto: bytes) -> sentencepiece.SentencePieceProcessor:
    check_growth(proto)
    processor = sentencepiece.SentencePieceProcessor()
    try:
        processor.LoadFromSerializedProto(proto)
    except (RuntimeError, ValueError, IndexError, OSError):  # One for each kind of its statuses.
        raise ModelError(NOT_SENTENCEPIECE) from None
    return processor


@naming_damage
def split_pieces(processor: sentencepiece.SentencePieceProcessor, text: str) -> list[str]:
    """Unknown characters come back as they were written."""
    utf8(text)
    return list(processor.encode(text, out_type=str))


@naming_damage
def normal_form(processor: sentencepiece.SentencePieceProcessor, text: str) -> str:
    return str(processor.normalize(utf8(text)), "utf-8").replace(SPACE, " ").strip(" ")


class Subwords(Tokenizer):
    @naming_damage
    def __init__(self, proto: bytes) -> None:
        self.proto = proto
        self._processor = load_processor(proto)
        self.eos, self.unk = self._processor.eos_id(), self._processor.unk_id()
        if self.eos < 0:
            raise ModelError("the vocabulary has no end-of-sentence token")
        ids = list(range(self._processor.get_piece_size()))
        self._pieces: list[str] = list(self._processor.id_to_piece(ids))
        listed.check_pieces(self._pieces)

    @property
    def pieces(self) -> list[str]:
        return self._pieces

    @naming_damage
    def encode(self, text: str) -> list[int]:
        return [*self._processor.encode(utf8(text)), self.eos]

    @naming_damage
    def encode_many(self, lines: Sequence[str], threads: int = 1) -> list[list[int]]:
        encoded = [utf8(line) for line in lines]
        return list(self._processor.encode(encoded, add_eos=True, num_threads=threads))

    @naming_damage
    def decode(self, ids: Sequence[int]) -> str:
        return str(self._processor.decode(ids)) if ids else ""

    @naming_damage
    def tokens(self, text: str) -> list[str]:
        """A character spelt in bytes is written at its last byte, and the others are empty."""
        decoder = codecs.getincrementaldecoder("utf-8")()
        tokens = split_pieces(self._processor, text)
        for index, token in enumerate(tokens):
            if token.startswith("<0x") and self._processor.is_byte(
                self._processor.piece_to_id(token)
            ):
                tokens[index] = decoder.decode(bytes.fromhex(token[3:5]))
        return [*tokens, self._processor.id_to_piece(self.eos)]

    def normalize(self, text: str) -> str:
        return normal_form(self._processor, text)

    def suppressed(self) -> list[int]:
        return sorted({self.unk, *self._processor.piece_to_id(CONTROL_BYTES)})


def learn_subwords(lines: Iterable[str], size: int, model_type: str) -> Subwords:
    model = io.BytesIO()
    sentencepiece.set_min_log_level(2)
    normalizer = sentencepiece.SentencePieceNormalizer(
        norm_map=list(replacements()),
        add_dummy_prefix=True,
        escape_whitespaces=True,
        remove_extra_whitespaces=True,
    )
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=model,
            normalizer=normalizer,
            model_type=model_type,
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=0.9999,
            byte_fallback=True,
            eos_id=0,
            unk_id=1,
            bos_id=-1,
        )
    except (RuntimeError, ValueError) as error:
        if "empty()" in str(error) or "all_chars_count" in str(error):
            raise InputError("there is no text to learn a vocabulary from") from None
        if size > _BYTES and "required_chars" not in str(error) and "vocab_size" not in str(error):
            raise
        raise InputError(
            f"a vocabulary of {size} tokens cannot hold the text's characters and the {_BYTES} "
            "bytes; make it larger"
        ) from None
    return Subwords(model.getvalue())
