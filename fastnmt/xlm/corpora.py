"""A run's text in several languages, from rows to token stores."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastnmt.atomic import replacing
from fastnmt.errors import InputError
from fastnmt.text.tokenizer import Tokenizer
from fastnmt.training.alignment import describe_misalignment
from fastnmt.training.batches import group_by_length
from fastnmt.training.encoding import Encoder, hold_out, open_store
from fastnmt.training.folder import Record
from fastnmt.training.survey import Survey, TextRow, survey_text
from fastnmt.training.token_store import TokenStore
from fastnmt.xlm.names import all_languages, is_pair, languages_of, reverse
from fastnmt.xlm.settings import Settings
from fastnmt.xlm.texts import Rows, Texts

_SAMPLE = 20_000  # Rows, of which one in twenty is held out.
_SUMMARY = "corpora.json"
_ANY_LENGTH = 2**31 - 2


def load_rows(store: TokenStore, rows: NDArray[np.int64]) -> list[Tensor]:
    return [torch.from_numpy(side) for side in store.padded(rows)]


def all_batches(store: TokenStore, tokens: int) -> Iterator[list[Tensor]]:
    """Every row once, in the same batches each time."""
    lengths = store.sizes(np.arange(len(store))).astype(np.int64)
    for rows in group_by_length(lengths, tokens, 0, np.random.default_rng(0)):
        yield load_rows(store, rows)


@dataclass
class Stores:
    training: dict[str, TokenStore]
    valid: dict[str, TokenStore]
    valid_text: dict[str, list[TextRow]]  # Row for row with `valid`.
    facts: Record  # For the log.
    counts: NDArray[np.int64]  # Of each id, in all the training text.


class Corpora:
    """Without any `valid` text, some rows of each corpus in `validated` are held out."""

    def __init__(self, text: Texts, valid: Texts | None, validated: Collection[str]) -> None:
        if not text:
            raise InputError("there is no text to train on; give --text or --pairs")
        self.text, self.valid = _readable(text, self.sides), _readable(valid or {}, self.sides)
        self._validated = [] if valid else sorted(validated)
        self._surveys: dict[str, Survey] = {}

    def sides(self, name: str) -> int:
        return len(languages_of(name))

    def tokenizers(self, name: str, shared: Tokenizer) -> list[Tokenizer]:
        return [shared] * self.sides(name)

    def survey(self) -> dict[str, str]:
        for use, texts in (("training", self.text), ("validation", self.valid)):
            for name, rows in texts.items():
                self._surveys[f"{name} {use}"] = survey_text(rows, rows.sides, _SAMPLE)
        described = {f"the {use} text": str(survey) for use, survey in self._surveys.items()}
        return {"the list of corpora": ", ".join(self._surveys), **described}

    def prepare(
        self, folder: Path, tokenizer: Tokenizer, settings: Settings, limit: int, as_streams: bool
    ) -> None:
        """A sentence has at most `limit` tokens, unless it is only read `as_streams`."""
        if (folder / _SUMMARY).exists():
            return

        def encoder(name: str, use: str, most: int) -> Encoder:
            sides = self.sides(name)
            most = _ANY_LENGTH if as_streams and sides == 1 else most
            return Encoder(self.tokenizers(name, tokenizer), [most] * sides, f"{name} {use}")

        valid = {name: list(rows) for name, rows in self.valid.items()}
        for name in self._validated:
            valid[name] = hold_out(self._surveys[f"{name} training"].sample)
        held: dict[str, set[str]] = {code: set() for code in all_languages([*self.text, *valid])}
        for name in valid:
            for side, code in enumerate(languages_of(name)):  # No other corpus may teach them.
                held[code].update(row[side] for row in valid[name])
        counts: dict[str, Record] = {name: {} for name in (*self.text, *valid)}
        for name, rows in self.text.items():
            counts[name] = encoder(
                name, "training", min(limit, settings.max_length)
            ).write_training(
                _path(folder, "train", list(counts), name),
                rows,
                self._surveys[f"{name} training"],
                settings.max_length_ratio,
                [held[code] for code in languages_of(name)],
                holds_out=not self.valid,
            )
        for name, lines in valid.items():
            path = _path(folder, "valid", list(counts), name)
            valid[name], own = encoder(name, "validation", limit).write_valid(path, lines)
            counts[name] |= own
        misaligned = describe_misalignment({k: v for k, v in self._surveys.items() if is_pair(k)})
        facts = {"corpora": counts, "misaligned": misaligned, "vocabulary": len(tokenizer)}
        with replacing(folder / _SUMMARY) as file:
            file.write(json.dumps({"facts": facts, "valid": valid}).encode())

    def load(self, folder: Path, tokenizer: Tokenizer) -> Stores:
        summary = json.loads((folder / _SUMMARY).read_bytes())

        def stores(use: str, names: Iterable[str]) -> dict[str, TokenStore]:
            order = list(summary["facts"]["corpora"])
            return {
                name: open_store(_path(folder, use, order, name), self.tokenizers(name, tokenizer))
                for name in names
            }

        training, valid = stores("train", self.text), summary["valid"]
        counts = np.sum([store.count_ids(len(tokenizer)) for store in training.values()], 0)
        return Stores(training, stores("valid", valid), valid, summary["facts"], counts)


def _readable(texts: Texts, sides: Callable[[str], int]) -> dict[str, Rows]:
    """In the order of their names, so that the order in which they were given changes nothing."""
    all_languages(texts)
    for name in texts:
        if is_pair(name) and (other := reverse(name)) in texts:
            raise InputError(f"{name} and {other} are one pair of languages; give both as {name}")
    return {name: Rows(name, sides(name), texts[name]).rereadable() for name in sorted(texts)}


def _path(folder: Path, use: str, names: Sequence[str], name: str) -> Path:
    """By number, since a file system may not tell "EN" from "en"."""
    return folder / f"{use}-{names.index(name)}"
