"""The stored models and the vocabulary that a run starts from, checked against each other."""

import hashlib
import os
from collections.abc import Iterable, Sequence

import torch

from fastnmt.errors import InputError
from fastnmt.stored import ModelPath
from fastnmt.text.tokenizer import Tokenizer
from fastnmt.training.run import describe_model
from fastnmt.xlm.description import noun
from fastnmt.xlm.files import load_model
from fastnmt.xlm.models import Model
from fastnmt.xlm.settings import SIZES
from fastnmt.xlm.transformer import Config, Transformer
from fastnmt.xlm.vocabulary import load_vocabulary, with_bytes

Vocabulary = str | os.PathLike[str] | Tokenizer | None


class Start:
    """`models` has each path that was given, and every one must know all of `languages`."""

    def __init__(
        self,
        paths: Iterable[ModelPath],
        vocabulary: Vocabulary,
        languages: Sequence[str],
        kinds: tuple[type[Model], ...],
    ) -> None:
        given = dict.fromkeys(path for path in paths if path is not None)
        self.models: dict[ModelPath, Model] = {path: load_model(path, Model) for path in given}
        tokenizers = {str(path): model.tokenizer for path, model in self.models.items()}
        if isinstance(vocabulary, Tokenizer):
            tokenizers["the given vocabulary"] = with_bytes(vocabulary, "the given vocabulary")
        elif vocabulary is not None:
            tokenizers[str(vocabulary)] = load_vocabulary(vocabulary)
        if not tokenizers:
            raise InputError("give --vocab, from `fastnmt xlm vocab`, or a model to start from")
        (first, self.tokenizer), *others = tokenizers.items()
        for name, other in others:
            if other.proto != self.tokenizer.proto:
                raise InputError(f"the vocabulary of {name} does not match that of {first}")
        self.config: Config | None = next((model.config for model in self.models.values()), None)
        for path, model in self.models.items():
            if not isinstance(model, kinds):
                raise InputError(
                    f"{path} is {noun(model.KIND)}, and this needs {noun(kinds[0].KIND)}"
                )
            for key in SIZES:
                if (own := getattr(model.config, key)) != (theirs := getattr(self.config, key)):
                    raise InputError(f"{key} is {own} in {path}, but {theirs} in {first}")
            try:
                for code in languages:
                    model.language(code)
            except InputError as error:
                raise InputError(f"{path}: {error}") from None

    def identity(self, **paths: ModelPath) -> dict[str, str | None]:
        """For the run's folder."""
        digest = hashlib.sha256(self.tokenizer.proto).hexdigest()[:16]
        models = {
            key: None if path is None else describe_model(path) for key, path in paths.items()
        }
        return {"the vocabulary": f"checksum {digest}", **models}


@torch.no_grad()
def copy_network(
    old: Transformer, owner: Model, new: Transformer, languages: Sequence[str]
) -> None:
    """`new` is for `languages`. Cross-attention that `old` lacks stays as it is."""
    rows = [owner.language(code) for code in languages]
    new.load_state_dict(old.state_dict() | {"languages": old.languages[rows]}, strict=False)
