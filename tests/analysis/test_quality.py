import json
import random
import re

import numpy as np
import pytest
import sacrebleu

from fastnmt import InputError, Translator
from fastnmt.analysis.bootstrap import Bootstrap, Scorer, bleu, estimate
from fastnmt.analysis.quality import Benchmark, System
from fastnmt.analysis.quality_page import quality_page
from fastnmt.analysis.unknown import find_unknown, words_of
from fastnmt.text.tokenizer import learn_tokenizer
from fastnmt.text.words import from_list
from tests.support import run_cli
from tests.text_models import save_text_model

KNOWN = [f"w{i}" for i in range(12)]


def random_line(rng, length):
    share = rng.choice([0, 0, 0.1, 0.4])
    return " ".join("new" if rng.random() < share else rng.choice(KNOWN) for _ in range(length))


def spoilt(rng, line, share):
    words = (word for word in line.split() if rng.random() > share / 2)
    return " ".join("wrong" if rng.random() < share else word for word in words)


@pytest.fixture(scope="module")
def study():
    rng = random.Random(0)
    lengths = [0, 1, 3, 9, 10, 20, 21, 30, 31, 70, *(rng.randint(2, 40) for _ in range(30))]
    sources = [random_line(rng, n) for n in lengths]
    references = [random_line(rng, max(0, n + rng.randint(-3, 6))) for n in lengths]
    for side in sources, references:
        side += [" ".join(rng.choices(KNOWN, k=n)) for n in (4, 9, 10, 30, 31, 35)]
    outputs = {
        name: [spoilt(rng, line, share) for line in references]
        for name, share in [("good", 0.1), ("bad", 0.7)]
    }
    benchmark = Benchmark(sources, [references], training=[KNOWN, KNOWN])
    report = benchmark.analyze([System(*one) for one in outputs.items()], examples=2)
    return sources, references, outputs, report


def test_every_bucket_has_sacrebleus_score_on_its_sentences(study):
    sources, references, outputs, report = study
    pairs = [(s.split(), r.split()) for s, r in zip(sources, references, strict=True)]

    def check(point, is_chosen):
        chosen = [i for i, pair in enumerate(pairs) if is_chosen(*pair)]
        assert point["sentences"] == len(chosen) > 0
        for name, lines in outputs.items():
            wanted = sacrebleu.corpus_bleu(
                [lines[i] for i in chosen], [[references[i] for i in chosen]]
            )
            found = point["systems"][name]
            assert found["bleu"]["value"] == pytest.approx(wanted.score, abs=1e-9)
            assert found["length_ratio"]["value"] == pytest.approx(wanted.ratio)

    def by(selection, holds):
        sides = {"source": [0], "reference": [1], "both": [0, 1]}[selection]
        return lambda *pair: all(holds(pair[side]) for side in sides)

    for selection in "source", "reference", "both":
        for point in report["length"][selection]:
            check(point, by(selection, lambda w, n=point["length"]: n - 5 <= len(w) < n + 5))
        assert [point["most"] for point in report["unknown"][selection]] == [*range(11)]
        for point in report["unknown"][selection]:
            check(point, by(selection, lambda w, u=point["most"]: w.count("new") <= u))
    assert [p["length"] for p in report["length"]["source"]] == [*range(46), *range(66, 71)]

    known = by("both", lambda words: "new" not in words)
    medium, both = (by(one, lambda words: 10 <= len(words) <= 20) for one in ("source", "both"))
    rules = [[], [known], [medium], [medium, known], [both, known]]
    for subset, needed in zip(report["subsets"], rules, strict=True):
        check(subset, lambda *pair, needed=needed: all(rule(*pair) for rule in needed))


@pytest.mark.parametrize(
    ("hypotheses", "references", "tokenize"),
    [
        (["a b c d e"], [["a x c y e"]], "13a"),  # Smoothed three times.
        (["a b c"], [["a b c"]], "13a"),
        (["", ""], [["a", "b"]], "13a"),
        (["a b c d"], [[""]], "13a"),
        (["a b c d e f"], [["a b c x"], ["z c d e f g h"]], "13a"),
        (["我喜欢你的狗。"], [["我喜欢你的猫。"]], "zh"),
    ],
)
def test_the_corners_of_bleu(hypotheses, references, tokenize):
    wanted = sacrebleu.corpus_bleu(hypotheses, references, tokenize=tokenize).score
    assert bleu(Scorer(references).counts(hypotheses).sum(0)) == pytest.approx(wanted)


def test_intervals_are_those_of_resampling_the_subset(study):
    _, references, outputs, _ = study
    counts = np.tile(Scorer([references]).counts(outputs["good"]), (120, 1))  # Over two blocks.
    chosen = np.arange(len(counts)) % 2 == 0
    found = estimate(bleu(Bootstrap(counts[:, None]).sums(chosen))[:, 0])
    subset, generator = counts[chosen], np.random.default_rng(1)
    scores = [bleu(generator.choice(subset, len(subset)).sum(0)) for _ in range(1000)]
    low, high = np.percentile(scores, [2.5, 97.5])
    assert (found["low"], found["high"]) == pytest.approx((low, high), abs=(high - low) / 10)


def test_differences_are_paired(study):
    sources, references, outputs, report = study
    good, bad = report["subsets"][0]["systems"].values()
    assert bad["difference"]["value"] == bad["bleu"]["value"] - good["bleu"]["value"]
    twins = [System(name, outputs["good"]) for name in "ab"]
    twin = Benchmark(sources, [references]).analyze(twins)["subsets"][0]["systems"]["b"]
    assert twin["bleu"]["low"] < twin["bleu"]["value"] < twin["bleu"]["high"]
    assert list(twin["difference"].values()) == pytest.approx([0, 0, 0])


def test_examples_are_long_or_short_and_have_no_unknown_word(study):
    sources, references, outputs, report = study
    for kind, lengths in ("long", range(31, 99)), ("short", range(1, 10)):
        assert len(report["examples"][kind]) == 2
        for example in report["examples"][kind]:
            i = example["line"] - 1
            assert len(sources[i].split()) in lengths
            assert "new" not in sources[i] + references[i]
            assert example["translations"] == {name: lines[i] for name, lines in outputs.items()}


def test_words_are_counted_in_any_script():
    assert words_of("L’homme,  e\u0301te\u0301 !") == ["L", "'", "homme", ",", "été", "!"]
    assert words_of("我用iPhone。") == ["我", "用", "iPhone", "。"]
    assert words_of("नमस्ते दुनिया। مرحبا،") == ["नमस्ते", "दुनिया", "।", "مرحبا", "،"]


def test_what_tells_an_unknown_word(translator):
    lines, training = ["I like (dogs) and zygotes.", "I"], ["I like", "dogs, (too)."]
    subwords, words = translator.source_tokenizer, learn_tokenizer(["I like."], 99, "word")

    def find(training=None, **tokenizers):
        found = find_unknown(lines, tokenizers, training)
        return found and (found.words[0], found.is_exact)

    assert find(training) == find(training, a=subwords) == (["and", "zygotes"], True)
    unlisted = ["(", "dogs", ")", "and", "zygotes"], True
    assert find(a=words) == find(training, a=subwords, b=words) == unlisted
    spaced = from_list(["</s>", "<unk>", "I", "like", "dogs", "and"], 0, 1)
    assert find(a=spaced) == (["(dogs)", "zygotes."], True)
    cut, is_exact = find(a=subwords)
    assert ("zygotes" in cut, "like" in cut, is_exact) == (True, False, False)
    assert find() is find(a=learn_tokenizer(training, 99, "spelling", 7)) is None
    with pytest.raises(InputError, match="the training text is empty"):
        find([" "])


def test_a_report_on_blank_lines():
    report = Benchmark([""], [[""]], training=[["a"], None]).analyze([System("a", [""])])
    assert report["subsets"][2] == {"name": "10-20", "sentences": 0, "systems": {}}
    assert "give --train-target" in quality_page(report).html()


def write(folder, **files):
    for name, lines in files.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")


def test_the_command(tmp_path, translator):
    awkward = "<script>alert(1)</script> costs $x$ ||| 你好"
    sources = ["I like dogs.", awkward, "one two " * 20, "a " * 1100]
    write(tmp_path, en=sources, fr=["J'aime les chiens."] * 4, **{"_$x$<b>": [awkward] * 4})
    (tmp_path / "run").mkdir()
    save_text_model(tmp_path / "run" / "model.safetensors", "rnnenc", eos_bias=5)
    systems = "-m", "built-in", "-m", "run", "--hypothesis", "_$x$<b>"
    arguments = "--source", "en", "-r", "fr", "--beam-size", 2, "-o", "out"
    done = run_cli("analyze", "quality", *systems, *arguments, cwd=tmp_path)
    assert done.returncode == 1
    assert "line 4: a sentence is longer than the limit" in done.stderr

    report = json.loads((tmp_path / "out" / "report.json").read_bytes())
    ours, run, other = report["systems"]
    assert [ours["name"], run["name"], other["name"]] == ["built-in", "run", "_$x$<b>"]
    assert ours["skipped_lines"] == run["skipped_lines"] == [4]
    assert run["bytes"] == (tmp_path / "run" / "model.safetensors").stat().st_size
    assert run["target_vocabulary"] == len(Translator(tmp_path / "run").target_tokenizer)
    assert report["unknown_words"]["source"]["basis"] == "outside the vocabulary of run"
    lines = [*(result.text for result in translator.translate(sources[:3], 2)), ""]
    assert (tmp_path / "out" / ours["translations"]).read_text("utf-8").splitlines() == lines
    score = sacrebleu.corpus_bleu(lines, [["J'aime les chiens."] * 4]).score
    assert f"built-in  BLEU {score:5.2f}" in done.stdout

    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert "&lt;script&gt;alert(1)&lt;/script&gt; costs $x$ ||| 你好" in page
    assert not re.search("<script|<b>", page)
    assert ">_$x$&lt;b&gt;</text>" in (tmp_path / "out" / "unknown.svg").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--source two -o out", "give either --source and --reference, or --pairs"),
        ("--source two -r two --hypothesis one -o out", "two has 2 lines but one has 1"),
        ("--pairs two --hypothesis one -o out", "two has 2 lines but one has 1"),
        ("--source none -r none -o out", "there are no lines"),
        ("--pairs two -o one", "one is not a folder"),
        ("--pairs two --hypothesis length.svg -o .", "length.svg is also an input"),
        ("--pairs two --name a --name b -o out", "once for each of the 1 systems"),
        ("--pairs two --train-pairs one -o out", "one, line 1: no tab"),
        ("--pairs two --beam-size 0 -o out", "beam"),
    ],
)
def test_bad_input_is_refused_before_any_work(tmp_path, refusal, arguments, message):
    write(tmp_path, two=["a\tb", "c\td"], one=["a"], none=[], **{"length.svg": ["a", "b"]})
    assert message in refusal("quality", *arguments.split())
    assert len(list(tmp_path.iterdir())) == 4


def test_systems_are_named_by_what_tells_their_files_apart(tmp_path, analyze):
    for name in "ab":
        (tmp_path / name).mkdir()
        write(tmp_path / name, out=["un deux trois quatre"])
    (tmp_path / "out").mkdir()
    write(tmp_path / "out", **{"unknown.svg": ["an earlier report's"]})
    (tmp_path / "out" / "report.json").write_text(json.dumps({"kind": "quality"}))
    write(tmp_path, pairs=["one\tun deux trois quatre"])
    files = [
        word for name in ("a/out", "b/out", "pairs", "pairs") for word in ("--hypothesis", name)
    ]
    lines = analyze("quality", "--pairs", "pairs", *files, "-o", "out").splitlines()
    names = [line.partition("BLEU")[0].strip() for line in lines]
    assert names == ["a/out", "b/out", "pairs (3)", "pairs (4)"]
    assert "BLEU 100.00" in lines[0]
    assert not (tmp_path / "out" / "unknown.svg").exists()
