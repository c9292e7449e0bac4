"""A model or an ensemble in the engine, with its tokenizers."""

import functools
import json
import os
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from fastnmt import _native, cuda
from fastnmt.errors import InputError, ModelError, TooLongError
from fastnmt.extras import install_command
from fastnmt.stored import BUILT_IN, ModelPath, locate, open_model
from fastnmt.text.tokenizer import Tokenizer, read_tokenizers
from fastnmt.xlm.description import Languages, describe

Models = ModelPath | Sequence[ModelPath]
"""Several are an ensemble."""


class Reader(NamedTuple):
    tokenizer: Tokenizer
    limit: int  # Tokens before the EOS.


class _Member(NamedTuple):
    engine: _native.Engine
    source: Tokenizer
    target: Tokenizer
    about: dict[str, Any]
    checksum: bytes
    uses_torch: bool = False


class _Recipe(NamedTuple):
    """What loads the same model in another process."""

    models: tuple[str | None, ...]
    device: str
    precision: str | None
    threads: int | None
    languages: Languages
    checksums: tuple[bytes, ...]


class Loaded:
    """What a translator and a language model share. `path` and `about` are the first member's.

    A pickle holds the files' names and checksums. The copy loads them when it is first used, since
    an error while unpickling would hang a `multiprocessing.Pool`.
    """

    _READS_SOURCE: bool
    _NOUN: str
    _WRONG_KIND: str

    def __init__(
        self,
        model: Models,
        device: str,
        precision: str | None,
        threads: int | None,
        languages: Languages = (None, None),
    ) -> None:
        models = [model] if model is None or isinstance(model, str | os.PathLike) else list(model)
        if not models:
            raise InputError("the list of models is empty")
        self.paths = [locate(one) for one in models]
        self.path = self.paths[0]
        members: list[_Member] = []
        for path in self.paths:
            members.append(member := self._load(path, str(device), precision, threads, languages))
            if member.uses_torch != members[0].uses_torch:
                raise ModelError(
                    f"of {self.path} and {path}, only one is an XLM model; "
                    "an ensemble cannot mix them with recurrent models"
                )
            if member.uses_torch:  # The others must go the same way.
                languages = member.about["source_language"], member.about["target_language"]
        self._uses_torch = members[0].uses_torch
        self.about, self.target_tokenizer = members[0].about, members[0].target
        for path, member in zip(self.paths[1:], members[1:], strict=True):
            if member.target.pieces != self.target_tokenizer.pieces:
                raise ModelError(
                    f"{self.path} and {path} have different target vocabularies; "
                    "an ensemble's members must share one"
                )

        # Each distinct source tokenizer reads a sentence once.
        readers: dict[bytes, Reader] = {}
        for member in sorted(members, key=lambda one: -one.engine.most_source_tokens):
            readers[member.source.proto] = Reader(member.source, member.engine.most_source_tokens)
        protos = list(dict.fromkeys(member.source.proto for member in members))
        self._sources = [readers[proto] for proto in protos]
        self.source_tokenizer = self._sources[0].tokenizer
        self.engine = _native.Engine.ensemble(
            [member.engine for member in members],
            [protos.index(member.source.proto) for member in members],
        )
        self.engine.reserve()
        self._target = Reader(self.target_tokenizer, self.engine.most_target_tokens)
        # The built-in model is wherever the other machine installed it.
        files = (None if path == BUILT_IN else str(path.absolute()) for path in self.paths)
        checksums = tuple(member.checksum for member in members)
        self._recipe = _Recipe(tuple(files), str(device), precision, threads, languages, checksums)

    def _load(
        self,
        path: Path,
        device: str,
        precision: str | None,
        threads: int | None,
        languages: Languages,
    ) -> _Member:
        with open_model(path) as file:
            about = json.loads(file.manifest).get("about", {})
            checksum = file.read_bytes("checksum")
            if not (xlm := describe(file)):
                kernels = cuda.prepare() if device.startswith("cuda") else b""
                engine = _native.Engine(file, precision, threads, "", device, kernels)
                if bool(engine.source_vocabulary) != self._READS_SOURCE:
                    raise ModelError(self._WRONG_KIND)
                _check_languages(path, about, languages)
                return _Member(engine, *read_tokenizers(file, engine), about, checksum)
            if not (xlm.directions and self._READS_SOURCE):
                raise xlm.refusal(self._NOUN)
        pair = xlm.direction(languages, path)
        if precision is None:
            precision = file.precision if device == "cpu" else "fp32"
        engine, tokenizer = _import_xlm().load_engine(path, pair, device, precision, threads)
        about |= dict(zip(_LANGUAGE_KEYS, pair, strict=True))
        return _Member(engine, tokenizer, tokenizer, about, checksum, uses_torch=True)

    def _on_threads(self) -> AbstractContextManager[None]:
        """The engine's threads do the work. torch's would fight them, and hang after a fork."""
        if not self._uses_torch:
            return nullcontext()
        return _import_xlm().torch_threads(1)  # type: ignore[no-any-return]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _FROM_FILES}

    def __copy__(self) -> Self:
        """It shares the loaded model, whose files may be gone."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self))
        return copy

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        copy = memo[id(self)] = self.__copy__()
        vars(copy).update(deepcopy(self.__getstate__(), memo))
        return copy

    if not TYPE_CHECKING:  # A type checker would then accept any attribute.

        def __getattr__(self, name: str) -> Any:
            if name not in _FROM_FILES or "_recipe" not in vars(self):
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            with _loading[os.getpid()]:
                loaded = _load_again(type(self), self._recipe)
            for key, value in (vars(loaded) | {"about": deepcopy(loaded.about)}).items():
                vars(self).setdefault(key, value)
            return vars(self)[name]

    def __repr__(self) -> str:
        if "engine" not in vars(self):
            return f"<{type(self).__name__}, not loaded yet>"
        model = [str(path) for path in self.paths] if self.paths[1:] else str(self.path)
        device, precision, threads = self.engine.device, self.engine.precision, self.engine.threads
        where = f"{threads=}" if device == "cpu" else f"{device=}"
        if self._uses_torch:
            where += "".join(f", {key}={self.about[key]!r}" for key in _LANGUAGE_KEYS)
        return f"{type(self).__name__}({model!r}, {precision=}, {where})"

    def _encode_prefixes(self, prefixes: list[str], max_length: int) -> list[list[int]]:
        limit = self._target.limit
        reader = self._target._replace(limit=max_length if 0 < max_length < limit else limit)
        return [ids[:-1] for ids in encode(prefixes, "prefix", reader)[0]]

    def _spell(self, ids: list[int], prefix: str) -> list[str]:
        """The tokens of `ids`, which start with `prefix`. Its unknown words are kept as written."""
        target = self.target_tokenizer
        pieces = target.pieces
        tokens = [pieces[i] for i in ids]
        if prefix and target.unk in ids:
            for place, token in enumerate(target.tokens(prefix)[:-1]):
                if ids[place] == target.unk:
                    tokens[place] = token
        return tokens


_LANGUAGE_KEYS = "source_language", "target_language"


def _check_languages(path: Path, about: dict[str, Any], languages: Languages) -> None:
    """A recurrent model has one direction, so they can only confirm it."""
    own = ({"target_language": "fr"} if path == BUILT_IN else {}) | about
    for key, code in zip(_LANGUAGE_KEYS, languages, strict=True):
        if code is not None and code != own.get(key):
            fact = f"is {own[key]}" if own.get(key) else "is not in its file"
            raise InputError(
                f"{key} is {code!r}, but {path} translates one way, and its "
                f"{key.replace('_', ' ')} {fact}; only an XLM translator offers a choice"
            )


def _import_xlm() -> Any:
    try:
        from fastnmt.xlm import engine
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        message = f"an XLM model needs torch: {install_command('torch')}"
        raise ModuleNotFoundError(message, name="torch") from None
    return engine


_FROM_FILES = frozenset(
    [
        "paths",
        "path",
        "about",
        "engine",
        "source_tokenizer",
        "target_tokenizer",
        "_sources",
        "_target",
        "_uses_torch",
    ]
)


# For each process, since a fork can leave its parent's held.
_loading: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)


@functools.lru_cache(maxsize=2)  # A pool unpickles its translator anew for every task.
def _load_again(kind: type[Loaded], recipe: _Recipe) -> Loaded:
    loaded = object.__new__(kind)
    Loaded.__init__(
        loaded, recipe.models, recipe.device, recipe.precision, recipe.threads, recipe.languages
    )
    for path, then, now in zip(
        loaded.paths, recipe.checksums, loaded._recipe.checksums, strict=True
    ):
        if now != then:
            raise ModelError(f"{path} is no longer the model that was pickled; load it again")
    return loaded


def as_list(text: str | Iterable[str]) -> list[str]:
    if isinstance(text, bytes) or not isinstance(text, Iterable):
        raise TypeError(f"expected a str or a list of them, not {type(text).__name__}")
    return [text] if isinstance(text, str) else list(text)


def encode(sentences: list[str], noun: str, *readers: Reader) -> list[list[list[int]]]:
    """Each reader's ids for each sentence. An error calls a sentence a `noun`."""
    encoded: list[list[list[int]]] = []
    exceeded: dict[int, int] = {}
    for tokenizer, limit in readers:
        encoded.append(mine := [])
        for index, sentence in enumerate(sentences):
            if not isinstance(sentence, str):
                raise TypeError(f"the {noun} at index {index} is {sentence!r:.60}; expected a str")
            if not index or sentence != sentences[index - 1]:  # An n-best list repeats its sources.
                ids = tokenizer.encode_within(sentence, limit)
            if ids:
                mine.append(ids)
            else:
                exceeded[index] = limit
    if exceeded:
        indices = tuple(sorted(exceeded))
        reason = f"is longer than the limit of {exceeded[indices[0]]:,} tokens"
        message = f"the {noun} at index {indices[0]} {reason}"
        raise TooLongError(
            message, indices, f"has a prefix that {reason}" if noun == "prefix" else reason
        )
    return encoded
