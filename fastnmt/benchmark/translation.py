"""Translation, text to text, beside the same search in plain PyTorch."""

import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import NamedTuple

import torch

from fastnmt import _native
from fastnmt.benchmark import cuda
from fastnmt.benchmark.graphed_search import GraphedSearch
from fastnmt.benchmark.peak import measure_peak, multiply_adds_as_written
from fastnmt.benchmark.timing import seconds_taken, settle
from fastnmt.benchmark.torch_search import TorchSearch
from fastnmt.export.pytorch import load_model
from fastnmt.models import ModelConfig
from fastnmt.translator import Translator

Translate = Callable[[Sequence[str]], list[str]]

_TORCH_BATCHES, _GRAPHED_BATCHES = (32, 128), (128, 256)
_ONE_AT_A_TIME = 100  # Sentences. PyTorch takes tens of milliseconds over each.
_PARTS = (
    ("I", "We", "My sister", "The old doctor", "Nobody", "Two of our neighbours"),
    ("bought", "found", "never saw", "wanted to sell", "forgot to bring", "was looking for"),
    ("it", "the keys", "a red car", "your letter", "some very expensive French books"),
    (".", " yesterday.", " at the station.", " before the rain began.", ", but it was too late."),
)


def sample_sentences() -> list[str]:
    """900 English sentences of 3 to 18 words, made from a few phrases."""
    sentences = [f"{who} {did} {what}{when}" for who, did, what, when in product(*_PARTS)]
    random.Random(0).shuffle(sentences)
    return sentences


def in_pytorch(translator: Translator, batch_size: int, beam_size: int = 5) -> Translate:
    """The translator's model in fp32 with as many threads, or on a GPU in its precision."""
    source, target = translator.source_tokenizer, translator.target_tokenizer
    model, on_gpu = load_model(translator.path), translator.engine.device != "cpu"
    if on_gpu:
        model.to(cuda.DEVICE, cuda.DTYPES[translator.engine.precision])
    search = (GraphedSearch if on_gpu else TorchSearch)(
        model,
        beam_size,
        batch_size=batch_size,
        eos=target.eos,
        suppressed=target.suppressed(),
    )

    def translate(lines: Sequence[str]) -> list[str]:
        torch.set_num_threads(translator.engine.threads)
        return [target.decode(best.ids) for best in search(list(map(source.encode, lines)))]

    translate(["A dog runs."] * 40)
    return translate


@dataclass
class OneAtATime:
    """Each call times the next of `rounds` parts of the lines, sentence by sentence."""

    translate: Callable[[Sequence[str]], object]
    lines: Sequence[str]
    rounds: int
    _turns: int = 0
    _seconds: dict[int, float] = field(default_factory=dict)  # Each line's latest.

    def __call__(self) -> None:
        for index in range(self._turns % self.rounds, len(self.lines), self.rounds):
            start = time.perf_counter()
            self.translate([self.lines[index]])
            self._seconds[index] = time.perf_counter() - start
        self._turns += 1

    @property
    def median(self) -> float:
        return statistics.median(self._seconds.values())


class Work(NamedTuple):
    """Multiply-adds."""

    as_written: int
    executed: int


def count_work(
    config: ModelConfig, sources: Sequence[Sequence[int]], found: _native.Results
) -> Work:
    lengths = [len(ids) // config.source_width for ids in sources]
    return Work(multiply_adds_as_written(config, lengths, found.rows), found.multiply_adds)


def work_to_translate(translator: Translator, lines: Sequence[str], beam_size: int = 5) -> Work:
    sources = list(map(translator.source_tokenizer.encode, lines))
    found = translator.engine.search(sources, beam_size=beam_size)
    return count_work(load_model(translator.path).config, sources, found)


def share_identical(ours: Sequence[str], theirs: Sequence[str]) -> float:
    return statistics.fmean(a == b for a, b in zip(ours, theirs, strict=True))


@dataclass(frozen=True)
class Result:
    name: str
    precision: str
    sentences_per_second: float
    one_at_a_time_seconds: float  # The median.
    share_of_peak: float  # For the equations as written.
    share_of_peak_executed: float | None
    share_identical: float  # To fastnmt's translations.


def compare(
    translator: Translator, lines: Sequence[str], beam_size: int, rounds: int
) -> tuple[Result, Result]:
    """fastnmt's figures, and PyTorch's at its better batch size. No line may be empty."""

    def ours(lines: Sequence[str]) -> list[str]:
        return [one.text for one in translator.translate(lines, beam_size, attention=False)]

    texts, on_gpu = ours(lines), translator.engine.device != "cpu"
    sizes = _GRAPHED_BATCHES if on_gpu else _TORCH_BATCHES
    batched = [ours, *(in_pytorch(translator, size, beam_size) for size in sizes)]
    few = lines[:: -(-len(lines) // _ONE_AT_A_TIME)]
    single = [OneAtATime(translate, few, rounds) for translate in batched[:2]]
    if on_gpu:  # PyTorch captures each shape once, and that is not timed.
        for translate in batched[1:]:
            translate(lines)
        for line in few:
            batched[1]([line])
    outputs: dict[Translate, list[str]] = {}
    seconds: dict[Translate, list[float]] = {translate: [] for translate in batched}

    def run(translate: Translate) -> None:
        outputs[translate] = translate(lines)

    for _ in range(rounds):
        for translate, taken in seconds.items():
            taken.append(seconds_taken(partial(run, translate)))
        for turn in single:
            settle()
            turn()

    work = work_to_translate(translator, lines, beam_size)
    cores = min(translator.engine.threads, _native.usable_cores())

    def result(name: str, precision: str, translate: Translate, turn: OneAtATime) -> Result:
        settle()
        median = statistics.median(seconds[translate])
        possible = median * (
            cuda.measure_peak(precision) if on_gpu else measure_peak(precision, cores)
        )
        return Result(
            name,
            precision,
            len(lines) / median,
            turn.median,
            work.as_written / possible,
            work.executed / possible if translate is ours else None,
            share_identical(texts, outputs[translate]),
        )

    theirs = min(batched[1:], key=lambda translate: statistics.median(seconds[translate]))
    return (
        result("fastnmt", translator.engine.precision, ours, single[0]),
        result("PyTorch", translator.engine.precision if on_gpu else "fp32", theirs, single[1]),
    )
