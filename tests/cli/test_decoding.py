import pytest

from fastnmt import Translator
from fastnmt.cli.batches import MOST_LINES
from tests.support import run_cli
from tests.text_models import save_text_model

LINES = ["I like dogs. I am tired.", "", "Where is the station?"]


def links(result):
    return " ".join(f"{i}-{j}" for i, j in result.alignment)


def test_options_reach_translate_evaluate_and_score(tmp_path):
    save_text_model(tmp_path / "a", unk_bias=3)
    save_text_model(tmp_path / "b", "rnnenc", unk_bias=3)
    lines = ["Zoé two", "five Bob one"]
    (tmp_path / "text").write_text("\n".join(lines), encoding="utf-8")
    (tmp_path / "words").write_text("Zoé Z\nZoé other\n\nBob\tB b\ntwo 2\n", encoding="utf-8")
    ensemble = Translator([tmp_path / "a", tmp_path / "b"])
    options = {"gnmt": True, "min_length": 5, "max_length": 7, "no_repeat_ngram": 2}
    dictionary = {"Zoé": "Z", "Bob": "B b", "two": "2"}
    expected = [one.text for one in ensemble.translate(lines, dictionary=dictionary, **options)]
    assert expected != [one.text for one in ensemble.translate(lines, replace_unk=True, **options)]

    flags = "-m a -m b --gnmt --min-length 5 --max-length 7 --no-repeat-ngram 2 --dictionary words"
    for command in "translate -i text", "evaluate --source text -r text":
        assert run_cli(*f"{command} {flags} -o out".split(), cwd=tmp_path).returncode == 0
        assert (tmp_path / "out").read_text(encoding="utf-8").splitlines() == expected
        (tmp_path / "out").unlink()
    done = run_cli("score", "--source=text", "--target=text", "-ma", "-mb", cwd=tmp_path)
    assert done.stdout.split() == [f"{score:.6f}" for score in ensemble.score(lines, lines)]
    for name in "b", "words":
        done = run_cli(*f"translate one {flags} -o {name}".split(), cwd=tmp_path)
        assert "also an input" in done.stderr


def test_prefixes(tmp_path, translator):
    prefixes = ["Moi,", "Rien", ""]
    (tmp_path / "starts").write_text("\n".join(prefixes) + "\n")
    for flags, prefix in (["--prefix", "Bon,"], "Bon,"), (["--prefix-file", "starts"], prefixes):
        done = run_cli("translate", *flags, stdin="\n".join(LINES).encode(), cwd=tmp_path)
        assert done.stdout.splitlines() == list(
            map(str, translator.translate(LINES, prefix=prefix))
        )


@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        (["a", "b", "c"], b"", "the input has 3 lines but starts has 2"),
        ([], b"a\nb\nc\n", "--prefix-file has 2 lines, and the input has more"),
        ([], b"a\n", "--prefix-file has more lines than the input's 1"),
        (["--prefix", "a"], b"", "not both"),
        (["a", "b", "--max-length", 2], b"", "line 2: a sentence has a prefix that is longer"),
        (["a", "b", "--dictionary", "starts"], b"", "starts, line 1: expected a word and then"),
        (["a", "b", "--top-k", 5], b"", "top_k is only for sampling"),
    ],
)
def test_bad_input_is_named(tmp_path, arguments, stdin, message):
    (tmp_path / "starts").write_text("un\nun deux trois\n")
    done = run_cli("translate", "--prefix-file", "starts", *arguments, stdin=stdin, cwd=tmp_path)
    assert done.returncode == 1
    assert message in done.stderr


def test_samples_do_not_depend_on_batches_or_skipped_lines(translator):
    lines = ["Go.", *[""] * (2 * MOST_LINES), "Go.", "Go."]
    flags = ["--sample", "--seed", 3, "--temperature", 2, "--top-k", 40, "--no-split"]
    done = run_cli("translate", *flags, stdin="\n".join(["cat dog " * 1000, *lines]).encode())
    expected = translator.translate(["", *lines], sample=True, seed=3, temperature=2, top_k=40)
    assert done.stdout.splitlines() == [one.text for one in expected]
    assert expected[-1].text != expected[-2].text


def test_moses_lists_survive_their_separator(translator):
    flags = ["--moses", "--n-best", 2, "--alignment", "--prefix", "a ||| b |"]
    rows = [row.split("|||") for row in run_cli("translate", *flags, *LINES).stdout.splitlines()]
    results = translator.translate(LINES, n_best=2, prefix="a ||| b |")
    listed = [(i, one) for i, best in enumerate(results) for one in (best, *best.alternatives)]
    assert len(rows) == 5
    for (index, text, features, total, alignment), (i, one) in zip(rows, listed, strict=True):
        assert (int(index), text.strip().replace("&#124;", "|")) == (i, one.text)
        assert features == f" LogProb= {one.log_prob:.6f} Length= {len(one.tokens)} "
        assert (float(total), alignment.strip()) == (pytest.approx(one.score, abs=1e-6), links(one))


def test_alignments_follow_a_tab(tmp_path, translator):
    done = run_cli("translate", "--alignment", *LINES)
    assert done.stdout.splitlines() == [
        f"{one}\t{links(one)}" for one in translator.translate(LINES)
    ]
    save_text_model(tmp_path / "model", "rnnenc")
    done = run_cli("translate", "--alignment", "-m", tmp_path / "model", "one")
    assert "--alignment needs attention" in done.stderr
