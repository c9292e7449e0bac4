"""SentencePiece vocabularies, of subwords or of single characters."""

import codecs
import io
from collections.abc import Iterable, Sequence
from functools import cached_property

import sentencepiece

from fastnmt.errors import InputError, ModelError
from fastnmt.text.base import SPACE, Tokenizer, utf8
from fastnmt.text.normalization import replacements

CONTROL_BYTES = [f"<0x{byte:02X}>" for byte in range(0x20)]
"""The pieces that decode to control characters, such as a line break."""


def load_processor(proto: bytes) -> sentencepiece.SentencePieceProcessor:
    processor = sentencepiece.SentencePieceProcessor()
    try:
        processor.LoadFromSerializedProto(proto)
    except RuntimeError:
        raise ModelError("the vocabulary is not a SentencePiece model") from None
    return processor


def split_pieces(processor: sentencepiece.SentencePieceProcessor, text: str) -> list[str]:
    """Unknown characters come back as they were written."""
    utf8(text)
    return list(processor.encode(text, out_type=str))


def normal_form(processor: sentencepiece.SentencePieceProcessor, text: str) -> str:
    return str(processor.normalize(utf8(text)), "utf-8").replace(SPACE, " ").strip(" ")


class Subwords(Tokenizer):
    def __init__(self, proto: bytes) -> None:
        self.proto = proto
        self._processor = load_processor(proto)
        self.eos, self.unk = self._processor.eos_id(), self._processor.unk_id()
        if self.eos < 0:
            raise ModelError("the vocabulary has no end-of-sentence token")

    def __len__(self) -> int:
        return int(self._processor.get_piece_size())

    @cached_property
    def pieces(self) -> list[str]:
        return list(self._processor.id_to_piece(list(range(len(self)))))

    def encode(self, text: str) -> list[int]:
        return [*self._processor.encode(utf8(text)), self.eos]

    def encode_many(self, lines: Sequence[str], threads: int = 1) -> list[list[int]]:
        encoded = [utf8(line) for line in lines]
        return list(self._processor.encode(encoded, add_eos=True, num_threads=threads))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._processor.decode(ids)) if ids else ""

    def tokens(self, text: str) -> list[str]:
        """A character spelt in bytes is written at its last byte, and the others are empty."""
        decoder = codecs.getincrementaldecoder("utf-8")()
        tokens = split_pieces(self._processor, text)
        for index, token in enumerate(tokens):
            if self._processor.is_byte(self._processor.piece_to_id(token)):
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
        if "required_chars" not in str(error) and "vocab_size" not in str(error):
            raise
        raise InputError(
            f"vocab_size={size} cannot hold the text's characters and the 256 bytes; raise it"
        ) from None
    return Subwords(model.getvalue())
