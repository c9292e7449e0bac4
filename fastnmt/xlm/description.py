"""What an XLM file says of itself, read without torch."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fastnmt import _native
from fastnmt.errors import InputError, ModelError

Languages = tuple[str | None, str | None]
"""A source and a target language, where None leaves the choice to the model."""

# For each kind: what it is, and what uses it.
_KINDS = {
    "pretrained": (
        "a pretrained XLM model",
        "`fastnmt xlm perplexity` scores text with it, "
        "and `fastnmt xlm translate-train` makes a translator from it",
    ),
    "classifier": ("an XLM classifier", "`fastnmt xlm classify` makes and tests those"),
    "translator": (
        "an XLM translator",
        "`fastnmt translate` and fastnmt.Translator run it, "
        "and `fastnmt xlm translate-train` trains those",
    ),
}


class Description(NamedTuple):
    kind: str
    facts: dict[str, list[str]]  # Its languages, and its objectives or labels.
    directions: list[tuple[str, str]]

    def refusal(self, wanted: str) -> ModelError:
        return ModelError(f"it is {noun(self.kind)}, not {wanted}; {_KINDS[self.kind][1]}")

    def direction(self, languages: Languages, path: Path) -> tuple[str, str]:
        """The only one that fits."""
        for code in languages:
            if code is not None and code not in (known := self.facts["languages"]):
                raise InputError(
                    f"{path} does not know the language {code!r}; it knows {', '.join(known)}"
                )
        source, target = languages
        fitting = [
            pair
            for pair in self.directions
            if source in (None, pair[0]) and target in (None, pair[1])
        ]
        if not fitting:
            asked = f" from {source}" * bool(source) + f" to {target}" * bool(target)
            raise InputError(
                f"{path} was not trained to translate{asked}; "
                f"it translates {name_directions(self.directions)}"
            )
        if fitting[1:]:
            raise InputError(
                f"{path} translates {name_directions(fitting)}; choose with --source-language "
                "and --target-language, or source_language= and target_language="
            )
        return fitting[0]


def noun(kind: str) -> str:
    return _KINDS[kind][0] if kind else "an XLM model"


def name_directions(directions: Sequence[tuple[str, str]]) -> str:
    return ", ".join(f"{source} to {target}" for source, target in directions)


def describe(file: _native.ModelReader) -> Description | None:
    """None unless it is an XLM file."""
    manifest = json.loads(file.manifest)
    if "xlm" not in manifest:
        return None
    facts = dict(manifest["xlm"]) if isinstance(manifest["xlm"], dict) else {}
    kind, directions = facts.pop("kind", None), facts.pop("directions", [])
    if not (
        isinstance(kind, str)
        and kind in _KINDS
        and "languages" in facts
        and all(map(is_names, facts.values()))
        and isinstance(directions, list)
        and bool(directions) == (kind == "translator")
        and all(is_names(pair) and len(pair) == 2 for pair in directions)
    ):
        raise ModelError("its XLM description is damaged, or needs a newer fastnmt")
    return Description(kind, facts, list(dict.fromkeys(map(tuple, directions))))


def is_names(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(one, str) for one in value)
