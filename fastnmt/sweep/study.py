"""Running a plan: train each model once for each seed, and test it under each decoding."""

import hashlib
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from fastnmt.analysis.figures import save
from fastnmt.errors import InputError, TooLongError
from fastnmt.metrics import choose_tokenizer, corpus_metrics
from fastnmt.sweep.folder import SweepFolder, read_record, write_record, write_text
from fastnmt.sweep.picture import sweep_figure
from fastnmt.sweep.plan import BASELINE, Decoding, Plan
from fastnmt.sweep.summary import Results, summarize
from fastnmt.sweep.worker import Order, train_apart
from fastnmt.training.folder import Record
from fastnmt.training.survey import TextRow, survey_text
from fastnmt.training.workers import joined
from fastnmt.translator import Translator

Bar = Callable[[str, float], AbstractContextManager[Callable[[float], None]]]


@contextmanager
def _no_bar(label: str, total: float) -> Iterator[Callable[[float], None]]:
    yield lambda _: None


@dataclass
class Study:
    """Without `test`, BLEU is measured on `valid`, as in the paper. Each is read several times."""

    plan: Plan
    path: Path
    text: Iterable[TextRow]
    valid: Iterable[TextRow] | None = None
    test: Iterable[TextRow] | None = None
    device: str = "cpu"
    threads: int | None = None
    report: Callable[[str], None] = lambda _: None
    bar: Bar = _no_bar
    _results: Results = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        """Refuses whatever would fail every run. Writes nothing."""
        if (tested := self.valid if self.test is None else self.test) is None:
            raise InputError("a sweep needs test or validation text, on which to measure BLEU")
        with joined(self.device) as workers:
            if workers.count > 1:
                raise InputError("a sweep starts its own processes; run it without torchrun")
        rows = list(tested)
        surveys = {
            use: survey_text(text, 2, 1)
            for use, text in {"training": self.text, "validation": self.valid, "test": rows}.items()
            if text is not None
        }
        for use, survey in surveys.items():
            if not survey.sample:
                raise InputError(f"the {use} text has no pair of sentences")
        self._sources, self._references = ([row[side] for row in rows] for side in (0, 1))
        self._tokenize = choose_tokenizer(self._references, self.plan.tokenize)
        self._tested = f"{surveys['test']}, tokenized by {self._tokenize}"
        identity = self.plan.recipes[BASELINE].resolved | {
            f"the {use} text": str(surveys.get(use, "held out"))
            for use in ("training", "validation")
        }
        self.folder = SweepFolder(self.path, identity)
        self.folder.check()

    def runs(self) -> list[tuple[str, int]]:
        """Seed by seed, so that a sweep cut short has something for every variant."""
        return [(model, seed) for seed in self.plan.seeds for model in self.plan.decodings()]

    def run(self) -> Record:
        """Do what is not done yet, and give the summary. It is also written after each run."""
        runs, decodings = self.runs(), self.plan.decodings()
        with self.folder.claimed():
            for model, seed in runs:
                self._recall(model, seed, decodings[model])
            for number, (model, seed) in enumerate(runs, 1):
                left = [one for one in decodings[model] if (model, seed, one) not in self._results]
                if left:
                    self._do(model, seed, left, f"run {number} of {len(runs)}")
                    self._summarize()
            return self._summarize()

    def _summarize(self) -> Record:
        text = {"text": "validation" if self.test is None else "test", "lines": len(self._sources)}
        summary = summarize(self.plan, self._results, text)
        write_record(self.folder.summary, summary)
        save(sweep_figure(summary), self.folder.picture)
        return summary

    def _recall(self, model: str, seed: int, decodings: list[Decoding]) -> None:
        try:
            key = self._key(model, seed) if self.folder.run(model, seed).is_finished() else None
        except (InputError, OSError):
            return  # Training will say what is wrong with it.
        for decoding in decodings:
            record = read_record(self.folder.result(model, seed, f"{decoding.name}.json"))
            if key and record.pop("key", None) == key:
                self._results[model, seed, decoding] = record

    def _key(self, model: str, seed: int) -> str:
        """A result holds for one model file and one test set."""
        with self.folder.run(model, seed).model.open("rb") as file:
            return f"model {hashlib.file_digest(file, 'sha256').hexdigest()[:16]}, {self._tested}"

    def _do(self, model: str, seed: int, decodings: list[Decoding], place: str) -> None:
        name = f"{place} ({model}, seed {seed})"
        try:
            if not self.folder.run(model, seed).is_finished():
                self.report(f"{name}: training")
                self._train(model, seed, name, place.capitalize())
            translator = Translator(self.folder.run(model, seed).model, threads=self.threads)
            about = self._about(model, seed)
            for decoding in decodings:
                result = self._test(translator, model, seed, decoding, about)
                self._results[model, seed, decoding] = result
                self.report(f"{name}: BLEU {result['bleu']:.2f} with {decoding.name}")
        except (InputError, OSError, MemoryError) as error:
            reason = str(error) or "out of memory"
            self.report(f"error: {name} failed: {reason}")
            for decoding in decodings:
                self._results.setdefault((model, seed, decoding), {"error": reason})

    def _train(self, model: str, seed: int, name: str, label: str) -> None:
        def on_event(event: Record) -> None:
            if event.get("misaligned"):
                self.report(f"warning: {event['misaligned']}")
            elif event["event"] == "validation":
                self.report(f"{name}: epoch {event['epochs']:.2f}, loss {event['loss']:.3f}")

        recipe, run = self.plan.recipes[model], self.folder.run(model, seed)
        settings = recipe.settings | {"seed": seed}
        order = Order(
            self.text, self.valid, run.path, recipe.preset, settings, self.device, self.threads
        )
        with self.bar(label, 1.0) as show:
            outcome = train_apart(order, show, on_event)
        path = self.folder.result(model, seed, "training.json")
        seconds = read_record(path).get("cpu_seconds", 0) + outcome.cpu_seconds
        write_record(path, {"cpu_seconds": round(seconds, 1)})
        if outcome.is_stopped:
            raise KeyboardInterrupt
        if outcome.error:
            raise InputError(outcome.error)
        if run.is_finished():  # What served to resume it is several times the model's size.
            run.checkpoint.unlink(missing_ok=True)
            shutil.rmtree(run.kept, ignore_errors=True)

    def _about(self, model: str, seed: int) -> Record:
        run = self.folder.run(model, seed)
        start = next(iter(run.read_log()), {})
        cost = read_record(self.folder.result(model, seed, "training.json"))
        return {
            "run": run.path.relative_to(self.path).as_posix(),
            "parameters": start.get("parameters"),
            "training_cpu_seconds": cost.get("cpu_seconds"),
        }

    def _test(
        self, translator: Translator, model: str, seed: int, decoding: Decoding, about: Record
    ) -> Record:
        started, sources, skipped = time.monotonic(), self._sources, set[int]()
        try:
            found = decoding.translate(translator, sources)
        except TooLongError as error:  # As in `fastnmt evaluate`, such a line counts as empty.
            skipped = set(error.indices)
            self.report(f"warning: test line {min(skipped) + 1} {error.reason}; it counts as empty")
            sources = ["" if i in skipped else line for i, line in enumerate(sources)]
            found = decoding.translate(translator, sources)
        seconds, lines = time.monotonic() - started, [one.text for one in found]
        bleu, chrf = corpus_metrics(lines, [self._references], self._tokenize)
        path = self.folder.result(model, seed, f"{decoding.name}.txt")
        write_text(path, "".join(f"{line}\n" for line in lines))
        result = about | {
            "translations": path.relative_to(self.path).as_posix(),
            "bleu": bleu.score,
            "chrf": chrf.score,
            "signature": bleu.signature,
            "skipped_lines": len(skipped),
            "decoding_seconds": round(seconds, 2),
        }
        write_record(path.with_suffix(".json"), {"key": self._key(model, seed)} | result)
        return result
