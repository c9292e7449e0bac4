import json

import numpy as np
import pytest
import sentencepiece
import yaml

from fastnmt import ModelError, Translator
from fastnmt.export.marian import convert_marian
from fastnmt.metrics import corpus_metrics
from fastnmt.text.corpus import read_lines
from tests import marian
from tests.support import data_file, run_cli, run_python, toy_pairs

TRAIN_AND_TRANSLATE = """if True:
    import json, sys, pymarian
    model = "--vocabs source.spm target.spm --cpu-threads 1 --quiet -w 64 "
    pymarian.Trainer(
        model + "--type s2s --model model.npz --train-sets source.txt target.txt --dim-emb 12 "
        "--dim-rnn 20 --mini-batch 16 --learn-rate 0.02 --after 60u --seed 1 " + sys.argv[1]
    ).train()
    options = "--models model.npz --beam-size 4 --normalize 1 --n-best --mini-batch 1"
    lines = open("source.txt").read().splitlines()[:10]
    print(json.dumps(pymarian.Translator(model + options).translate(lines)))
"""


def train_with_marian(folder, options):
    """Marian's own model, and its four best for ten lines as (text, log-probability)."""
    python = marian.python()
    sources, targets = zip(*toy_pairs(300), strict=True)
    for side, lines, size in (("source", sources, 24), ("target", targets, 26)):
        (folder / f"{side}.txt").write_text("\n".join(lines) + "\n")
        joint = "--tied-embeddings-" in options
        with (folder / f"{side}.spm").open("wb") as file:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(sources + targets if joint else lines),
                model_writer=file,
                model_type="bpe",
                vocab_size=40 if joint else size,
                eos_id=0,
                unk_id=1,
                bos_id=-1,
                minloglevel=2,
            )
    output = json.loads(run_python(TRAIN_AND_TRANSLATE, options, python=python, cwd=folder))
    fields = [line.split(" ||| ") for line in "\n".join(output).splitlines()]
    return sources[:10], [(text, float(score.removeprefix("F0= "))) for _, text, score, _ in fields]


def assert_same(folder, lines, expected):
    results = Translator(folder / "model.safetensors").translate(lines, beam_size=4, n_best=4)
    ours = [(one.text, one.log_prob) for best in results for one in (best, *best.alternatives)]
    assert ours == [(text, pytest.approx(log_prob, abs=1e-3)) for text, log_prob in expected]


NORM, LSTM = "--layer-normalization", "--enc-cell lstm --dec-cell lstm"
STACKED = "--enc-depth 3 --dec-depth 3"
TRANSITIONS = "--enc-cell-depth 2 --dec-cell-base-depth 4 --dec-cell-high-depth 2"


@pytest.mark.parametrize(
    "options",
    [
        "--tied-embeddings --enc-type bi-unidirectional",
        "--tied-embeddings-src --enc-cell lstm",
        "--tied-embeddings-all --dec-cell lstm --skip --output-omit-bias",
        NORM,
        STACKED,
        f"{STACKED} {TRANSITIONS} --skip --enc-type alternating",
        f"{STACKED} {TRANSITIONS} {NORM} --skip --enc-type bi-unidirectional",
        f"{STACKED} {TRANSITIONS} {LSTM} --enc-type bi-unidirectional",
        f"{STACKED} {TRANSITIONS} {LSTM} {NORM} --skip",
    ],
)
def test_equals_marian_on_a_model_that_it_trains(tmp_path, options):
    lines, expected = train_with_marian(tmp_path, options)
    paths = (tmp_path / name for name in ("model.npz", "source.spm", "target.spm"))
    convert_marian(*paths).save(tmp_path / "model.safetensors")
    assert_same(tmp_path, lines, expected)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("marian")
    return folder, *train_with_marian(folder, "")


@pytest.fixture
def small(trained):
    return trained[0]


def test_the_command(trained):
    arguments = "model.npz --vocab source.spm --target-vocab target.spm -o model.safetensors"
    assert run_cli("convert", "marian", *arguments.split(), cwd=trained[0]).returncode == 0
    assert_same(*trained)


def convert_changed(folder, options=(), arrays=()):
    with np.load(folder / "model.npz") as original:
        contents = dict(original)
    config = yaml.safe_load(bytes(contents["special:model.yml"]).rstrip(b"\0")) | dict(options)
    contents["special:model.yml"] = np.frombuffer(yaml.safe_dump(config).encode(), np.int8)
    contents.update(arrays)
    np.savez(folder / "changed.npz", **{k: v for k, v in contents.items() if v is not None})
    return convert_marian(folder / "changed.npz", folder / "source.spm", folder / "target.spm")


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("type", "transformer"),
        ("dec-cell", "ssru"),
        ("dec-cell-base-depth", 1),
        ("enc-depth", "deep"),
        ("right-left", True),
    ],
)
def test_an_unimplemented_option_is_refused_by_name(small, option, value):
    with pytest.raises(ModelError, match=f"--{option} {value}".lower()):
        convert_changed(small, {option: value})


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"decoder_gamma": np.ones(3)}, "does not implement: decoder_gamma"),
        ({"decoder_U_att": None}, "no weight named decoder_U_att"),
        ({"decoder_U_att": np.ones((3, 1))}, "do not fit"),
        ({"decoder_U_att": np.full((40, 1), np.nan)}, "decoder_U_att holds NaN"),
        ({"decoder_U_att": np.array([print])}, "not a whole Marian"),  # Never unpickled.
        ({"special:model.yml": None}, "not a Marian model"),
    ],
)
def test_odd_weights_are_refused(small, arrays, message):
    with pytest.raises(ModelError, match=message):
        convert_changed(small, arrays=arrays)


@pytest.mark.parametrize(
    ("model", "vocab", "message"),
    [
        ("model.npz", "source.spm", "has 24 pieces where .* expects 26"),
        ("model.npz", "source.txt", "source.txt: .*not a SentencePiece model"),
        ("source.spm", "source.spm", "not a whole Marian"),
    ],
)
def test_wrong_files_are_named(small, model, vocab, message):
    with pytest.raises(ModelError, match=message):
        convert_marian(small / model, small / vocab)


@pytest.fixture(scope="module")
def multi30k(tmp_path_factory):
    path = tmp_path_factory.mktemp("multi30k") / "model.safetensors"
    convert_marian(data_file("marian/model.npz"), data_file("marian/vocab.spm")).save(path)
    return path, list(read_lines(data_file("data/multi30k/test2016.en.gz")))


def test_multi30k_translations_equal_marians_and_int8_is_as_good(multi30k):
    path, sources = multi30k
    marian = list(read_lines(data_file("marian/test2016.marian.fr.gz")))
    references = [list(read_lines(data_file("data/multi30k/test2016.fr.gz")))]
    fp32, int8 = (
        [result.text for result in Translator(path, precision=precision).translate(sources)]
        for precision in ("fp32", "int8")
    )
    assert sum(a == b for a, b in zip(fp32, marian, strict=True)) >= 0.995 * len(marian)
    bleu = corpus_metrics(fp32, references)[0].score
    assert corpus_metrics(int8, references)[0].score == pytest.approx(bleu, abs=0.3)


def test_multi30k_five_best_lists_equal_marians(multi30k):
    path, sources = multi30k
    results = Translator(path).translate(sources[:200], n_best=5)
    ours = [one for best in results for one in (best, *best.alternatives)]
    theirs = read_lines(data_file("marian/test2016.first200.nbest.gz"))
    for one, line in zip(ours, theirs, strict=True):
        _, pieces, log_prob, score = line.split(" ||| ")
        assert [token for token in one.tokens if token != "</s>"] == pieces.split()
        assert one.log_prob == pytest.approx(float(log_prob.removeprefix("F0= ")), abs=1e-3)
        assert one.score == pytest.approx(float(score), abs=1e-3)
