"""Options that the `fastnmt xlm` commands share, and the files that they name."""

import errno
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import typer

from fastnmt.errors import InputError
from fastnmt.text.corpus import Corpus
from fastnmt.xlm.names import languages_of, reverse


def named_files(metavar: str, help: str, **more: Any) -> Any:
    return typer.Option(metavar=metavar, help=f"{help} May be repeated.", **more)


Text = Annotated[list[str] | None, named_files("L=FILE", "A language's text, such as en=news.en.")]
Pairs = Annotated[
    list[str] | None,
    named_files("L-L=FILE[,FILE]", "Translations, such as en-fr=pairs.tsv or en-fr=a.en,a.fr."),
]
ValidText = Annotated[
    list[str] | None, named_files("L=FILE", "Validation text.", show_default="held out")
]
ValidPairs = Annotated[
    list[str] | None, named_files("L-L=FILE[,FILE]", "Validation pairs.", show_default="held out")
]
Vocab = Annotated[
    Path | None,
    typer.Option(help="From `fastnmt xlm vocab`.", show_default="the starting model's"),
]
Preset = Annotated[
    str | None,
    typer.Option(help="laptop, small, paper-translation or paper-xnli.", show_default="laptop"),
]
Pretrained = Annotated[
    Path, typer.Option("--model", "-m", help="A pretrained model's file or folder.")
]


@dataclass
class Files:
    """Corpora end to end. Those that are marked have their columns swapped."""

    parts: list[tuple[Corpus, bool]] = field(default_factory=list)

    @property
    def paths(self) -> list[Path]:
        return [path for corpus, _ in self.parts for path in corpus.paths]

    def __iter__(self) -> Iterator[tuple[str, ...]]:
        for corpus, is_swapped in self.parts:
            yield from (row[::-1] for row in corpus) if is_swapped else corpus


def split_named(option: str, value: str, sides: int = 1) -> tuple[str, list[Path]]:
    """`en=FILE`, or with two sides `en-fr=FILE[,FILE]`. The files must exist."""
    name, _, files = value.partition("=")
    if not files or name.count("-") != sides - 1:
        example = "en=FILE" if sides == 1 else "en-fr=FILE or en-fr=FILE,FILE"
        has_more = files and name.count("-") >= sides
        hint = "; within a language write _ for -, as in pt_BR" if has_more else ""
        raise InputError(f"{option} {value}: expected the form {example}{hint}")
    languages_of(name)
    # A shell expands no ~ after an equals sign.
    parts = [files] if os.path.exists(os.path.expanduser(files)) else files.split(",", sides - 1)
    if not all(parts):
        raise InputError(f"{option} {value}: a file's name is empty")
    paths = [Path(os.path.expanduser(part)) for part in parts]
    for path in paths:
        if not path.exists():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    return name, paths


def read_corpora(
    text: list[str] | None, pairs: list[str] | None, encoding: str, prefix: str = "--"
) -> dict[str, Files]:
    corpora: dict[str, Files] = {}
    for option, values, sides in (("text", text, 1), ("pairs", pairs, 2)):
        for value in values or []:
            name, paths = split_named(prefix + option, value, sides)
            corpus = Corpus(*paths, tabs=len(paths) < sides, encoding=encoding)
            known = reverse(name) if reverse(name) in corpora else name
            corpora.setdefault(known, Files()).parts.append((corpus, known != name))
    return corpora
