"""`train_translator`: with pairs, without them or with both, as `fastnmt xlm translate-train`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch

from fastnmt.errors import InputError
from fastnmt.stored import ModelPath
from fastnmt.training.folder import Record, RunFolder
from fastnmt.training.loop import Control
from fastnmt.training.run import Result, checked, run
from fastnmt.training.workers import Workers
from fastnmt.xlm.corpora import Corpora, Stores
from fastnmt.xlm.initialization import start_bias, start_local
from fastnmt.xlm.models import EncoderDecoder, Pretrained
from fastnmt.xlm.names import all_languages, as_pair, is_pair, reverse
from fastnmt.xlm.settings import DEFAULT_PRESET, TranslationSettings, resolve_settings
from fastnmt.xlm.start import Start, Vocabulary, copy_network
from fastnmt.xlm.syllabus import Syllabus
from fastnmt.xlm.texts import Texts
from fastnmt.xlm.transformer import Config
from fastnmt.xlm.translation_task import TranslationTask


def train_translator(
    text: Texts,
    folder: str | os.PathLike[str],
    valid: Texts | None = None,
    *,
    vocabulary: Vocabulary = None,
    directions: Sequence[str] = (),
    preset: str = DEFAULT_PRESET,
    settings: Mapping[str, Any] | None = None,
    init_from: ModelPath = None,
    encoder_from: ModelPath = None,
    decoder_from: ModelPath = None,
    embeddings_only: bool = False,
    device: str = "cpu",
    control: Control | None = None,
) -> Result:
    """Train in `folder`, or go on with the same run there.

    `directions`, such as "en-fr", are by default all that the text can teach. A half that has no
    model to start from, of its own or through `init_from`, starts at random.
    """
    control = checked(control)
    corpora = Corpora(text, valid, list(filter(is_pair, text)) or text)
    syllabus = Syllabus(list(corpora.text), directions)
    has_pairs = any(map(is_pair, [*corpora.text, *corpora.valid]))
    _check_validation(corpora, syllabus, has_pairs)
    if init_from and encoder_from and decoder_from:
        raise InputError("--encoder-from and --decoder-from leave no half for --init-from")
    halves = {"encoder": encoder_from or init_from, "decoder": decoder_from or init_from}
    start = Start(halves.values(), vocabulary, all_languages(text), (Pretrained, EncoderDecoder))
    if embeddings_only and not start.models:
        raise InputError("--embeddings-only needs a model to take them from")
    config, chosen = resolve_settings(
        TranslationSettings, preset, settings, start.config, bool(control.minutes)
    )
    if chosen.patience and not has_pairs:
        raise InputError("patience needs --valid-pairs: without them each model counts as the best")
    identity = {
        "the command": "xlm translate-train",
        "the list of directions": " ".join(syllabus.directions),
        "embeddings_only": embeddings_only,
        **asdict(config),
        **start.identity(encoder_from=halves["encoder"], decoder_from=halves["decoder"]),
    }
    job = _Job(corpora, start, halves, embeddings_only, config, chosen, syllabus)
    is_tuning = any(isinstance(model, EncoderDecoder) for model in start.models.values())
    options = {"validate_first": is_tuning, "loss_tells": not syllabus.denoising}
    return run(job, folder, chosen, identity, device, control, **options)


def _check_validation(corpora: Corpora, syllabus: Syllabus, has_pairs: bool) -> None:
    for name in corpora.valid:
        if is_pair(name):
            if name not in syllabus.directions and reverse(name) not in syllabus.directions:
                ways = ", ".join(syllabus.directions)
                raise InputError(f"there are validation pairs for {name}, but it learns {ways}")
        elif has_pairs:
            raise InputError(f"this run has pairs, so its validation needs pairs, not {name} alone")
        elif name not in corpora.text:
            raise InputError(f"there is validation text in {name}, but no training text")


@dataclass
class _Job:
    corpora: Corpora
    earlier: Start
    halves: Mapping[str, ModelPath]
    embeddings_only: bool
    config: Config
    settings: TranslationSettings
    syllabus: Syllabus

    def survey(self) -> Mapping[str, str]:
        return self.corpora.survey()

    def prepare(self, folder: RunFolder) -> None:
        limit = self.config.positions - 2
        self.corpora.prepare(folder.scratch, self.earlier.tokenizer, self.settings, limit, False)

    def start(self, folder: RunFolder, workers: Workers) -> tuple[TranslationTask, Record]:
        stores = self.corpora.load(folder.scratch, self.earlier.tokenizer)
        model = self._build_model(stores).to(workers.device)
        task = TranslationTask(model, stores, self.settings, self.syllabus, folder, workers.count)
        teaches = ", ".join(map(str, self.syllabus.lessons))
        return task, stores.facts | {"teaches": teaches, "config": asdict(self.config)}

    @torch.no_grad()
    def _build_model(self, stores: Stores) -> EncoderDecoder:
        languages, ways = all_languages(self.corpora.text), self.syllabus.directions
        model = EncoderDecoder(
            self.config, self.earlier.tokenizer, languages, list(map(as_pair, ways))
        )
        if self.settings.initialization == "local":
            start_local(model.encoder)
            start_local(model.decoder)
            start_bias(model.output_bias, stores.counts)
        for half, path in self.halves.items():
            if not (owner := self.earlier.models.get(path)):
                continue
            old = getattr(owner, "network" if isinstance(owner, Pretrained) else half)
            if self.embeddings_only:
                getattr(model, half).tokens.copy_(old.tokens)
                continue
            copy_network(old, owner, getattr(model, half), languages)
            if half == "decoder":
                model.output_bias.copy_(owner.get_parameter("output_bias"))
        return model
