import os

import pytest
import sentencepiece
import torch

from fastnmt import ModelError, Translator
from fastnmt.export.opennmt import convert_opennmt
from tests import opennmt
from tests.support import run_cli, toy_pairs

PAIRS = toy_pairs(300)
SOURCES = [*(source for source, _ in PAIRS[:10]), "one", "two zebras three"]
TARGETS = [*(target for _, target in PAIRS[5:15]), "un", "deux zèbres trois"]
# Large initial weights and a short run, so that every weight and bias still matters.
TINY = (
    "-hidden_size 20 -src_word_vec_size 12 -tgt_word_vec_size 12 -param_init 0.5 -optim adam "
    "-learning_rate 0.03 -batch_size 16 -dropout 0"
)
WORDS = [sorted({word for pair in PAIRS for word in pair[side].split()}) for side in (0, 1)]


def train(folder, options="", lists=WORDS):
    return opennmt.train(folder, PAIRS, lists, 30, f"{TINY} {options}")


def learn_subwords(path, lines, size):
    """With SentencePiece's default ids, which are not OpenNMT-py's."""
    with path.open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=file,
            model_type="bpe",
            vocab_size=size,
            minloglevel=2,
        )
    return path


def assert_same(converted, checkpoint, options=""):
    theirs = opennmt.Translator(checkpoint, f"-beam_size 1 -max_length_ratio 0 {options}")
    ours = Translator(converted)
    expected = theirs.translate(SOURCES)
    assert len(set(expected)) > 2
    assert [result.text for result in ours.translate(SOURCES, beam_size=1)] == expected
    assert ours.score(SOURCES, TARGETS) == pytest.approx(theirs.score(SOURCES, TARGETS), abs=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        "",
        "-encoder_type brnn -rnn_type GRU -layers 1",
        "-encoder_type brnn -global_attention mlp -src_word_vec_size 7",
        "-rnn_type GRU -global_attention dot -input_feed 0 -tgt_word_vec_size 7",
        "-encoder_type brnn -global_attention mlp -input_feed 0 -bridge -layers 3",
        "-encoder_type brnn -rnn_type GRU -bridge -layers 1",
        "-rnn_type GRU -bridge",
        "-encoder_type brnn -enc_layers 3 -dec_layers 2",
        "-enc_layers 2 -dec_layers 1 -bridge",
        "-share_decoder_embeddings -tgt_word_vec_size 20",
        "-decoder_start_token </s>",
    ],
)
def test_equals_opennmt_on_a_model_that_it_trains(tmp_path, options):
    checkpoint = train(tmp_path, options)
    convert_opennmt(checkpoint).save(tmp_path / "ours.safetensors")
    assert_same(tmp_path / "ours.safetensors", checkpoint)


def test_shared_embeddings_stay_shared(tmp_path):
    options = "-share_vocab -share_embeddings -share_decoder_embeddings -word_vec_size 20"
    checkpoint = train(tmp_path, options, [WORDS[0] + WORDS[1]] * 2)
    file = convert_opennmt(checkpoint)
    assert not {"source_embedding", "output_weight"} & file.tensors.keys()
    file.save(tmp_path / "ours.safetensors")
    assert_same(tmp_path / "ours.safetensors", checkpoint)


@pytest.fixture(scope="module")
def subword(tmp_path_factory):
    """Its lists are in another order than its SentencePiece models, and lack a piece of each."""
    folder = tmp_path_factory.mktemp("opennmt")
    sources, targets = zip(*PAIRS, strict=True)
    models = [
        learn_subwords(folder / "source.spm", sources, 30),
        learn_subwords(folder / "target.spm", targets, 34),
    ]
    lists = [sorted(opennmt.list_pieces(model)[:-1]) for model in models]
    return train(folder, opennmt.subword_options(*models), lists), *models


def test_sentencepiece_through_the_command_line(subword, tmp_path):
    checkpoint, source, target = subword
    output = tmp_path / "ours.safetensors"
    done = run_cli(
        "convert", "opennmt", checkpoint, "--vocab", source, "--target-vocab", target, "-o", output
    )
    assert done.returncode == 0
    assert_same(output, checkpoint, opennmt.subword_options(source, target))


def test_missing_or_wrong_sentencepiece_models_are_named(subword):
    checkpoint, source, target = subword
    for vocabularies, message in [
        ((), r"source.spm\); name it with --vocab"),
        ((source,), "source.spm cannot produce .* --target-vocab"),
        ((target, source), "target.spm cannot produce"),
        ((checkpoint,), "step_30.pt: .*not a SentencePiece model"),
    ]:
        with pytest.raises(ModelError, match=message):
            convert_opennmt(checkpoint, *vocabularies)


def test_weights_beside_the_checkpoint_are_read_and_not_overwritten(tmp_path):
    checkpoint = train(tmp_path, "-save_format safetensors")
    weights = checkpoint.with_suffix(".safetensors")
    assert "also an input" in run_cli("convert", "opennmt", checkpoint, "-o", weights).stderr
    convert_opennmt(checkpoint).save(tmp_path / "ours.safetensors")
    weights.rename(checkpoint.with_suffix(".00.safetensors"))  # OpenNMT-py loads only shards.
    assert_same(tmp_path / "ours.safetensors", checkpoint)
    with pytest.raises(ModelError, match="keeps its weights in"):
        convert_opennmt(checkpoint)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return train(tmp_path_factory.mktemp("opennmt"))


def convert_changed(path, change):
    with opennmt.running():
        checkpoint = torch.load(path)
    change(checkpoint)
    torch.save(checkpoint, path.with_name("changed.pt"))
    return convert_opennmt(path.with_name("changed.pt"))


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("decoder_type", "transformer"),
        ("rnn_type", "SRU"),
        ("copy_attn", True),
        ("context_gate", "both"),
        ("position_encoding", True),
        ("global_attention", "none"),
        ("global_attention_function", "sparsemax"),
    ],
)
def test_an_unimplemented_option_is_refused_by_name(plain, option, value):
    with pytest.raises(ModelError, match=f"-{option} {value}".lower()):
        convert_changed(plain, lambda checkpoint: setattr(checkpoint["opt"], option, value))


KEYS = "decoder.attn.linear_in.weight"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: setattr(c["opt"], "_all_transform", {"bpe", "clean"}), "-transforms bpe$"),
        (lambda c: c["model"].update(extra=torch.ones(3)), "does not implement: extra"),
        (lambda c: c["model"].pop(KEYS), f"no weight named {KEYS}"),
        (lambda c: c["model"].update({KEYS: torch.ones(20, 3)}), "do not fit"),
        (lambda c: c["model"][KEYS].fill_(torch.nan), "holds NaN"),
        (lambda c: c["vocab"]["tgt"].append("six"), "do not fit"),
        (lambda c: c["vocab"]["tgt"].remove("</s>"), "tgt word list lacks </s>"),
        (lambda c: c.pop("opt"), "not an OpenNMT-py 3 checkpoint"),
    ],
)
def test_odd_checkpoints_are_refused(plain, change, message):
    with pytest.raises(ModelError, match=message):
        convert_changed(plain, change)


@pytest.mark.parametrize("is_zip", [True, False])
def test_code_in_a_checkpoint_is_not_run(tmp_path, monkeypatch, is_zip):
    class Code:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    # OpenNMT-py's users set this, to load their checkpoints in a recent PyTorch.
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    torch.save({"opt": Code()}, tmp_path / "model.pt", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(
        ModelError, match=r"would run code \(\w+.mkdir\)" if is_zip else "zip format"
    ):
        convert_opennmt(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("data", [b"", b"plain text", b"PK\3\4 cut short"])
def test_a_damaged_file(tmp_path, data):
    (tmp_path / "model.pt").write_bytes(data)
    with pytest.raises(ModelError, match="not a whole PyTorch checkpoint"):
        convert_opennmt(tmp_path / "model.pt")
