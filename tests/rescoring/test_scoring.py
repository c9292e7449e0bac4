import gzip
import itertools
import json
import math
import re

import pytest

from fastnmt import InputError
from fastnmt.rescoring import scoring
from fastnmt.rescoring.moses import parse_n_best, parse_phrases
from fastnmt.rescoring.scoring import TOO_LONG, Rescorer
from tests.support import run_cli

SOURCES = ["I&apos;m very hungry today.", "Left out.", "Cats ||| dogs"]
LINES = [
    "0 ||| Je suis très faim aujourd&apos;hui.  ||| LM0= -1  TM0= 2e0  ||| -1 ||| 0-0",
    "0 ||| J&apos;ai très faim aujourd&apos;hui.  ||| LM0= -2  TM0= 2e0  ||| -2 ||| 0-0",
    "2 ||| Chats ||| chiens ||| LM0= -1  TM0= 2e0  ||| -3",
]
RIGHT = ["J'ai très faim aujourd'hui.", "", "Chats ||| chiens"]


def write(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return path


def rescored(rescorer, lines, sources=SOURCES):
    batches = rescorer.n_best(parse_n_best(lines, "list"), sources)
    return [entry.feature("NMT") for entry in parse_n_best(itertools.chain(*batches), "output")]


def test_score_tune_and_rerank(translator, tmp_path):
    listed, scored = tmp_path / "list.gz", tmp_path / "scored.gz"
    listed.write_bytes(gzip.compress("\r\n".join(LINES).encode("utf-8-sig")))
    source, reference = write(tmp_path / "source", SOURCES), write(tmp_path / "reference", RIGHT)
    done = run_cli("rescore", "n-best", "--source", source, "-i", listed, "-o", scored)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    text = gzip.decompress(scored.read_bytes()).decode()
    assert re.sub(r" NMT= \S+", "", text).split("\n") == [*LINES, ""]
    expected = translator.score(
        ["I'm very hungry today."] * 2 + SOURCES[2:],
        ["Je suis très faim aujourd'hui.", RIGHT[0], RIGHT[2]],
    )
    assert re.findall(r"2e0 NMT= (\S+)", text) == [f"{score:.6f}" for score in expected]

    tuned = json.loads(run_cli("rescore", "tune", "-i", scored, "-r", reference, "--json").stdout)
    assert tuned["bleu_of_total"] < tuned["bleu"] == pytest.approx(100)
    best = run_cli("rescore", "rerank", "--best", "--weight", tuned["weight"], stdin=text.encode())
    assert best.stdout.splitlines() == RIGHT
    first = next(parse_n_best(run_cli("rescore", "rerank", "-i", scored).stdout.split("\n"), ""))
    assert first.total == pytest.approx((expected[1] - 2) / 2, abs=1e-6)


def test_the_model_agrees_with_its_own_list(tmp_path):
    source = write(tmp_path / "source", ["I like dogs.", "Where is the station?"])
    listed = run_cli("translate", "-i", source, "--moses", "--n-best", 2, "--alignment").stdout
    done = run_cli("rescore", "n-best", "--source", source, stdin=listed.encode())
    entries = list(parse_n_best(done.stdout.splitlines(), "output"))
    assert len(entries) == 4
    assert [one.feature("NMT") for one in entries] == [one.feature("LogProb") for one in entries]


def test_a_phrase_table(translator):
    pairs = [("the dog", "le chien"), ("\ufeffthe dog", "l&apos;os"), ("a", "zq xw kj " * 9)]
    lines = [
        f"{source} ||| {target} ||| 0.5 1e-3 ||| 0-0 ||| 2 2 1 ||| |||" for source, target in pairs
    ]
    output = run_cli("rescore", "phrases", stdin="\n".join(lines).encode()).stdout
    assert re.sub(r"(?<=1e-3) \S+", "", output).splitlines() == lines
    scores = translator.score([source for source, _ in pairs], ["le chien", "l'os", pairs[2][1]])
    found = list(map(float, re.findall(r"1e-3 (\S+)", output)))
    assert found == pytest.approx([*map(math.exp, scores[:2]), 1.2e-38], rel=1e-5, abs=0)
    [logs] = Rescorer(translator).phrases(parse_phrases(lines[2:], "table"), log=True)
    assert f"1e-3 {scores[2]:.6f} |||" in logs[0]


def test_a_failure_keeps_the_old_output_and_inputs(tmp_path):
    source, old = write(tmp_path / "source", SOURCES), write(tmp_path / "old", ["old"])
    listed = write(tmp_path / "list", [*LINES, "2 ||| cut sho"])
    for output, message in (old, f"{listed}, line 4: expected"), (source, "also an input"):
        done = run_cli("rescore", "n-best", "--source", source, "-i", listed, "-o", output)
        assert (done.returncode, message in done.stderr) == (1, True)
    assert (old.read_text(), source.read_text().splitlines()) == ("old\n", SOURCES)


def test_the_source_must_fit_the_list(translator):
    messages = []
    rescorer = Rescorer(translator, report=messages.append)
    with pytest.raises(InputError, match="list, line 3: the id is 2, but the source has 2 lines"):
        rescored(rescorer, LINES, SOURCES[:2])
    rescored(rescorer, LINES[:2])
    assert messages == ["warning: the source has 3 lines, the list ends at 1"]
    with pytest.raises(InputError, match="line 1: it has NMT= already"):
        rescored(rescorer, ["0 ||| a ||| NMT= 1 ||| 1"])


def test_escapes_can_be_left_alone(translator):
    [score] = rescored(Rescorer(translator, unescape=False), ["0 ||| &lt; ||| F= 1 ||| 1"])
    assert score == round(translator.score(SOURCES[0], "&lt;"), 6)


def test_an_over_long_line_gets_the_lowest_score(translator):
    messages, long = [], "a " * 2000
    rescorer = Rescorer(translator, report=messages.append)
    lines = [f"{n} ||| {text} ||| F= 1 ||| 1" for n, text in [(0, long), (0, "b"), (1, "c")]]
    scores = rescored(rescorer, lines, ["b", long])
    assert scores == [TOO_LONG, round(translator.score("b", "b"), 6), TOO_LONG]
    assert sorted(message[:19] for message in messages) == [
        f"error: list, line {n}" for n in (1, 3)
    ]
    assert rescorer.too_long == 2


def test_it_streams_and_ends_batches_with_a_source(translator, monkeypatch):
    monkeypatch.setattr(scoring, "_BATCH_LINES", 10)
    endless = (f"{min(i // 7, 3)} ||| a ||| F= 1 ||| 1" for i in itertools.count())
    batches = Rescorer(translator).n_best(parse_n_best(endless, "list"), "abcd")
    assert [len(batch) for batch in itertools.islice(batches, 3)] == [14, 20, 20]
