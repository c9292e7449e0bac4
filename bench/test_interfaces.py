"""Text to text through Python, the command and C++, on text and options that nothing was tuned to.

The floor is the time that the engine's multiply-adds take at the machine's peak. No case may be
more than twice as far from it as the tuned one: Tatoeba at beam 5, through Python.
"""

import math
import statistics
import subprocess
from functools import partial

import pytest

from bench.experiments.runs import write_lines
from bench.process import CLI, measure
from fastnmt import Translator
from fastnmt.benchmark.peak import measure_peak
from fastnmt.benchmark.timing import seconds_taken, settle
from fastnmt.benchmark.translation import OneAtATime
from fastnmt.stored import BUILT_IN
from fastnmt.text.corpus import read_lines, read_pairs
from tests.capi.library import run
from tests.support import COMMAND, data_file

THREADS, ROUNDS = 2, 3
SAMPLING = {"sample": True, "seed": 1}
OPTIONS = {  # On news, with the number of its lines.
    "beam 1": (1000, {"beam_size": 1}),
    "beam 100": (15, {"beam_size": 100}),
    "the 100 best": (15, {"beam_size": 100, "n_best": 100}),
    "GNMT": (250, {"gnmt": True}),
    "20 to 40 tokens": (250, {"min_length": 20, "max_length": 40}),
    "no 3-gram twice": (250, {"no_repeat_ngram": 3}),
    "a prefix": (250, {"prefix": "Eh bien,"}),
    "sampling": (600, SAMPLING),
    "5 samples from the top 10": (250, SAMPLING | {"top_k": 10, "n_best": 5}),
    "replacing unknown words": (250, {"replace_unk": True}),
    "alignments": (250, {"alignment": True}),
}
NOT_IN_C = {"replace_unk", "alignment"}


def lines_of(name):
    return list(read_lines(data_file(f"data/{name}.gz")))


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    """By name, a model, and sources with their references."""
    english, chinese = read_pairs(data_file("data/tatoeba/train.en-zh.tsv.gz"))
    folder = tmp_path_factory.mktemp("chinese")
    sides = write_lines(folder / "zh", chinese), write_lines(folder / "en", english)
    training = ["--source", sides[0], "--target", sides[1], "--set", "epochs=1"]
    measure(CLI, "train", *training, "-o", folder / "run")
    measure(CLI, "export", "-m", folder / "run", "--precision", "int8", "-o", folder / "model")
    news = [lines_of(f"wmt/newstest2014.en-fr.{side}") for side in ("en", "fr")]
    captions = [lines_of(f"multi30k/train.{side}")[:800] for side in ("en", "fr")]
    words = [line.split()[0] for line in lines_of("muse/en-fr.0-5000.txt")][:4000]
    return {
        "Tatoeba": (BUILT_IN, *read_pairs(data_file("data/tatoeba/test.en-fr.tsv.gz"))),
        "captions": (BUILT_IN, *captions),
        "news": (BUILT_IN, *news),
        "Chinese": (folder / "model", chinese[:1500], english[:1500]),
        "single words": (BUILT_IN, words, words),
        "paragraphs": (BUILT_IN, *([" ".join(x[i : i + 6]) for i in range(40)] for x in news)),
    }


class Counting:
    """An engine that keeps the multiply-adds of its last call."""

    def __init__(self, engine):
        self.engine, self.multiply_adds = engine, 0

    def __getattr__(self, name):
        return getattr(self.engine, name)

    def search(self, *arguments, **options):
        found = self.engine.search(*arguments, **options)
        self.multiply_adds = found.multiply_adds
        return found

    def score(self, sources, targets, *_):
        self.multiply_adds = self.engine.force(sources, targets).multiply_adds
        return [0.0] * len(sources)


def command_seconds(*arguments):
    """From just before its first work, so without the start of Python and the imports."""
    code = """
import sys, time, typer
from fastnmt.cli import build_app, main
typer.main.get_command(build_app(sys.argv[1]))  # It imports more when it is first used.
start = time.perf_counter()
try:
    main()
finally:
    print("seconds:", time.perf_counter() - start)
"""
    command = [COMMAND[0], "-c", code, *map(str, arguments), "--threads", str(THREADS)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return float(output.rpartition("seconds:")[2])


def flags(options):
    for key, value in options.items():
        yield f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}")


class Case:
    """The ways to do one job, each of which returns its seconds."""

    def __init__(self, timer, folder, model, lines):
        self.translator, self.lines = Translator(model, threads=THREADS), lines
        self.timer, self.model, self.folder = timer, model, folder
        self.source, self.output = write_lines(folder / "source", lines), folder / "output"

    def in_c(self, mode, lines, *options):
        text = "".join(f"{line}\n" for line in lines)
        output = run(self.timer, mode, self.model, THREADS, *options, stdin=text)
        seconds, *found = output.splitlines()
        return float(seconds), found

    def translating(self, options):
        keywords = {key: value for key, value in options.items() if key != "alignment"}

        def in_python():
            wanted = "alignment" in options
            results = self.translator.translate(self.lines, attention=wanted, **keywords)
            self.texts = [one.text for one in results]
            return wanted and [one.alignment for one in results]

        def in_c():
            words = (
                x for key, v in options.items() for x in (key, v if key == "prefix" else int(v))
            )
            seconds, found = self.in_c("batch", self.lines, *words)
            assert found == self.texts
            return seconds

        files = "-m", self.model, "-i", self.source, "-o", self.output, "--no-split"
        ways = {"Command": partial(command_seconds, "translate", *files, *flags(options))}
        return self.distances(in_python, ways | ({} if NOT_IN_C & set(options) else {"C++": in_c}))

    def scoring(self, targets, *command):
        ways = {
            "Command": partial(command_seconds, *command, "-m", self.model, "-o", self.output),
            "C++": lambda: self.in_c("score", [*self.lines, *targets])[0],
        }
        return self.distances(partial(self.translator.score, self.lines, targets), ways)

    def distances(self, in_python, others):
        """Each way's best time over the floor. They take turns."""
        engine = self.translator.engine
        self.translator.engine = counting = Counting(engine)
        in_python()
        self.translator.engine = engine
        ways = {"Python": partial(seconds_taken, in_python), **others}
        best, peak = dict.fromkeys(ways, math.inf), 0.0
        for _ in range(ROUNDS):
            for name, way in ways.items():
                best[name] = min(best[name], way())
            peak = max(peak, measure_peak(engine.precision, THREADS))
        return {name: seconds * peak / counting.multiply_adds for name, seconds in best.items()}


def all_distances(case, corpora, folder):
    """Each job's name, with its distances. The tuned one comes first."""
    for name, (model, sources, _) in corpora.items():
        yield name, case(model, sources[: 250 if name == "news" else None]).translating({})
    model, sources, references = corpora["news"]
    for name, (count, options) in OPTIONS.items():
        yield f"news, {name}", case(model, sources[:count]).translating(options)
    for name in ("news", "Chinese"):
        model, sources, references = corpora[name]
        one, references = case(model, sources[:1500]), references[:1500]
        files = "--source", one.source, "--target", write_lines(folder / "target", references)
        yield f"scoring {name}", one.scoring(references, "score", *files)

    model, sources, _ = corpora["news"]
    found = Translator(model).translate(sources[:30], 100, 100, attention=False)
    rows = [(i, x.text) for i, best in enumerate(found) for x in (best, *best.alternatives)]
    listed = write_lines(folder / "list", [f"{i} ||| {text} ||| F= 0 ||| 0" for i, text in rows])
    command = "rescore", "n-best", "--source", write_lines(folder / "first", sources), "-i", listed
    one = case(model, [sources[i] for i, _ in rows])
    yield "rescoring 100-best lists", one.scoring([text for _, text in rows], *command)

    rows = [line.split() for line in lines_of("muse/en-fr.0-5000.txt")]
    rows = [
        (f"{article} {source}", f"{other} {target}")
        for article, others in (("the", "le la"), ("a", "un une"))
        for source, target in rows
        for other in others.split()
    ]
    listed = write_lines(folder / "list", [f"{a} ||| {b} ||| 0.5" for a, b in rows])
    one = case(model, [source for source, _ in rows])
    yield "rescoring phrases", one.scoring([b for _, b in rows], "rescore", "phrases", "-i", listed)


def test_times_the_floor(figure, once, build, corpora, tmp_path):
    case = partial(Case, build("bench/c_timer.cpp"), tmp_path)
    found = once(lambda: dict(all_distances(case, corpora, tmp_path)))
    most = round(2 * found["Tatoeba"]["Python"], 2)
    for name, distances in found.items():
        for way, distance in distances.items():
            figure(name, distance, most=most, column=way)


def test_one_sentence_at_a_time(figure, build, corpora, tmp_path):
    """The command answers through a pipe. None may take twice as long as C++."""
    for name in ("single words", "Tatoeba", "Chinese", "news"):
        model, sources, _ = corpora[name]
        case = Case(build("bench/c_timer.cpp"), tmp_path, model, sources[:300])
        command = [*COMMAND, "translate", "-m", model, "--threads", str(THREADS)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, text=True, bufsize=1, **pipes) as process:

            def ask(lines, process=process):
                print(*lines, file=process.stdin)
                return process.stdout.readline()

            ask(["A dog runs."])
            medians = {"C++": [], "Python": [], "Command": []}
            for _ in range(ROUNDS):
                medians["C++"].append(case.in_c("singly", case.lines)[0])
                for way, translate in ("Python", case.translator.translate), ("Command", ask):
                    (turn := OneAtATime(translate, case.lines, rounds=1))()
                    medians[way].append(turn.median)
                    settle()
        for way, seconds in medians.items():
            most = math.inf if way == "C++" else 2000 * statistics.median(medians["C++"])
            figure(name, 1000 * statistics.median(seconds), most=most, column=f"{way}, ms")
