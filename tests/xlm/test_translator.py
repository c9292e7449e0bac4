import json
import os
import pickle
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import fastnmt
from fastnmt import DeviceError, InputError, ModelError, TooLongError, Translator, _native, cli
from fastnmt.cli import xlm_classify
from fastnmt.export.model_file import ModelFile
from fastnmt.export.pytorch import load_model
from fastnmt.extras import install_command
from fastnmt.ops.functional import pad
from fastnmt.xlm import decoding
from fastnmt.xlm.engine import torch_threads
from fastnmt.xlm.files import save_model
from tests.support import run_python
from tests.xlm.support import LINES, TINY, encoder_decoder, pretrained, tokenizer
from tests.xlm.test_files import classifier

DIRECTIONS = [("en", "fr"), ("fr", "en"), ("de", "en")]
MODEL, OTHER = encoder_decoder(DIRECTIONS), encoder_decoder(DIRECTIONS[:1], seed=1)
SHORT = {"beam_size": 2, "max_length": 6}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("xlm")
    for name, model in {"a": MODEL, "b": OTHER, "mlm": pretrained(), "nli": classifier()}.items():
        save_model(model, folder / name)
    (folder / "lines").write_text("\n".join(LINES), encoding="utf-8")
    return folder


@pytest.fixture(scope="module")
def english(folder):
    return Translator(folder / "a", threads=1, source_language="en")


@pytest.fixture
def command(folder, monkeypatch, capfd):
    """Runs in this process, and gives the exit status and both outputs."""
    monkeypatch.chdir(folder)

    def command(line, *more):
        monkeypatch.setattr(sys, "argv", ["fastnmt", *line.split(), *map(str, more)])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        return ending.value.code or 0, *capfd.readouterr()

    return command


@torch.no_grad()
def teacher_forcing(source, tokens, pair=("en", "fr"), models=(MODEL,)):
    ids = [tokenizer().pieces.index(token) for token in tokens]
    batch = pad([tokenizer().encode(source)]), pad([ids])
    mean = sum(model(*batch, pair).double().softmax(-1) for model in models) / len(models)
    return pytest.approx(mean[range(len(ids)), ids].log().sum().item(), abs=2e-4)


@pytest.mark.parametrize(
    ("source", "target", "pair"),
    [("en", None, "en fr"), (None, "fr", "en fr"), ("de", None, "de en"), ("fr", "en", "fr en")],
)
def test_the_languages_choose_the_direction(folder, source, target, pair):
    translator = Translator(folder / "a", threads=1, source_language=source, target_language=target)
    result = translator.translate(LINES[0], **SHORT)
    assert result.log_prob == teacher_forcing(LINES[0], result.tokens, pair.split())
    score = translator.score(LINES[0], LINES[1])
    pieces = [tokenizer().pieces[i] for i in tokenizer().encode(LINES[1])]
    assert score == teacher_forcing(LINES[0], pieces, pair.split())
    assert len(translator.split(["Am 3. Mai kam er."]).sentences) == (1 if source == "de" else 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "translates en to fr, fr to en, de to en; choose with --source-language"),
        ({"target_language": "en"}, "translates fr to en, de to en; choose"),
        ({"source_language": "xx"}, "does not know the language 'xx'; it knows en, fr, de"),
        ({"target_language": "de"}, "not trained to translate to de; it translates en to fr,"),
        ({"source_language": "de", "target_language": "fr"}, "translate from de to fr;"),
        ({"source_language": "en", "precision": "fp16"}, "on cpu it must be fp32 or int8"),
        ({"source_language": "en", "threads": 0}, "threads is 0"),
        ({"source_language": "en", "device": "tpu"}, "device is 'tpu'"),
    ],
)
def test_what_does_not_fit_is_refused(folder, options, message):
    with pytest.raises(InputError, match=message):
        Translator(folder / "a", **options)


def test_a_missing_gpu_is_named(folder):
    with pytest.raises(DeviceError, match="PyTorch, which finds no cuda:99"):
        Translator(folder / "b", "cuda:99")


def test_languages_can_only_confirm_a_recurrent_models(translator):
    confirmed = Translator(source_language="en", target_language="fr")
    assert confirmed.translate("Hello.") == translator.translate("Hello.")
    for key, own in ("source", "en"), ("target", "fr"):
        with pytest.raises(InputError, match=f"one way, and its {key} language is {own}"):
            Translator(**{f"{key}_language": "de"})


@pytest.mark.parametrize(
    "options", [{"prefix": "le chat"}, {"sample": True, "seed": 1}, {"gnmt": True}], ids=str
)
def test_options(english, options):
    results = english.translate(["", *LINES], 3, 3, max_length=12, **options)
    assert results[0].text == ""
    for line, result in zip(LINES, results[1:], strict=True):
        assert (result.attention, len(result.alternatives)) == (None, 2)
        for one in result, *result.alternatives:
            assert one.text.startswith(options.get("prefix", ""))
            assert one.log_prob == teacher_forcing(line, one.tokens)


def test_what_needs_attention_is_refused(english):
    with pytest.raises(InputError, match=r"needs attention, and .* is an XLM model"):
        english.translate("a", replace_unk=True)


def test_the_positions_are_the_limit(english):
    longest = " ".join(["a"] * (TINY.positions - 2))
    result = english.translate(longest, 1, min_length=TINY.positions)
    assert (len(result.tokens), result.hit_length_limit) == (TINY.positions, True)
    with pytest.raises(TooLongError, match="index 1 is longer than the limit of 62 tokens"):
        english.translate(["a", f"{longest} a"])


def test_an_ensemble_takes_the_mean(folder):
    result = Translator([folder / "b", folder / "a"]).translate(LINES[0], **SHORT)
    assert result.log_prob == teacher_forcing(LINES[0], result.tokens, models=[MODEL, OTHER])
    with pytest.raises(InputError, match="b was not trained to translate from de to en"):
        Translator([folder / "a", folder / "b"], source_language="de")
    with pytest.raises(ModelError, match="cannot mix them with recurrent models"):
        Translator([None, folder / "b"])


def test_int8_is_the_same_from_either_file(folder, command, tmp_path):
    assert command("export -m b --precision int8 -o", tmp_path / "small")[0] == 0
    stored, asked = Translator(tmp_path / "small"), Translator(folder / "b", precision="int8")
    assert stored.engine.precision == asked.engine.precision == "int8"
    scores, exact = (one.score(LINES, LINES) for one in (stored, Translator(folder / "b")))
    assert scores == asked.score(LINES, LINES) != exact
    assert scores == pytest.approx(exact, rel=0.02)


def test_threads_share_a_translator_and_leave_torch_as_found(folder, english, monkeypatch):
    expected, seen = english.translate(LINES, **SHORT), set()
    release = decoding.Session.release
    monkeypatch.setattr(
        decoding.Session, "release", lambda *a: (seen.add(torch.get_num_threads()), release(*a))
    )
    two = Translator(folder / "a", threads=2, source_language="en")
    with torch_threads(3):
        two.translate(["a", *LINES], 1)
        assert (seen, torch.get_num_threads(), two.engine.threads) == ({1}, 3, 2)
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: english.translate(LINES, **SHORT), range(8)):
            assert found == expected


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_it_pickles_and_works_after_a_fork(folder):
    translator = Translator(folder / "a", threads=2, source_language="de")
    expected, copy = translator.translate(LINES, **SHORT), pickle.loads(pickle.dumps(translator))
    if not (child := os.fork()):
        try:
            signal.alarm(120)
            os._exit(any(one.translate(LINES, **SHORT) != expected for one in (translator, copy)))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert "source_language='de', target_language='en'" in repr(translator)


@pytest.mark.parametrize("how", ["progress", "signal"])
def test_a_search_can_be_cancelled(english, monkeypatch, how):
    expected, advance = english.translate(LINES, **SHORT), decoding.Session.advance

    def slowly(*arguments):
        signal.raise_signal(signal.SIGINT) if how == "signal" else time.sleep(0.06)
        return advance(*arguments)

    def cancel(_):
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(decoding.Session, "advance", slowly)
        english.translate(LINES, progress=cancel if how == "progress" else None)
    signal.signal(signal.SIGINT, before)
    assert not torch.is_inference_mode_enabled()
    assert english.translate(LINES, **SHORT) == expected


def test_the_commands(command, english, tmp_path):
    found = [one.text for one in english.translate(LINES, **SHORT)]
    search = "-m a --target-language fr --beam-size 2 --max-length 6"
    assert command(f"translate {search} -i lines")[1].split("\n") == [*found, ""]
    scores = [f"{score:.6f}" for score in english.score(LINES, LINES)]
    _, out, _ = command("score -m a --source-language en --source lines --target lines")
    assert out.split() == scores
    command(f"evaluate {search} --source lines -r lines -o", tmp_path / "out")
    assert (tmp_path / "out").read_bytes().decode().split("\n") == [*found, ""]
    (tmp_path / "list").write_text(f"0 ||| {LINES[0]} ||| A= 1 ||| 1\n")
    _, out, _ = command(
        "rescore n-best -m a --source-language en --source lines -i", tmp_path / "list"
    )
    assert float(out.split("NMT=")[1].split()[0]) == pytest.approx(float(scores[0]), abs=1e-3)


def test_translate_test_takes_the_direction_that_it_names(folder, english):
    translate = xlm_classify._translate(folder / "a", "en", "fr", 1)
    assert translate(["a cat"]) == [english.translate("a cat").text]


@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("a", {"kind": "XLM translator", "directions": ["en-fr", "fr-en", "de-en"]}),
        ("mlm", {"kind": "XLM pretrained", "objectives": ["mlm"]}),
        ("nli", {"kind": "XLM classifier", "labels": ["yes", "no"]}),
    ],
)
def test_info(command, name, facts):
    facts |= {"languages": ["en", "fr", "de"], "vocabulary": len(tokenizer())}
    assert facts.items() <= json.loads(command(f"info --json {name}")[1]).items()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("translate -m mlm x", "pretrained XLM model, not a translator; `fastnmt xlm perplexity`"),
        ("translate -m nli x", "XLM classifier, not a translator; `fastnmt xlm classify`"),
        ("translate -m b --alignment x", "--alignment needs attention, and b is an XLM model"),
        ("perplexity -m mlm x", "pretrained XLM model, not a recurrent language model"),
        ("analyze tree -m a x -o t.svg", "XLM translator, not a recurrent model"),
        ("analyze attention -m a x -o t.svg", "XLM translator, not a recurrent model"),
        (
            "train --init-from a --source lines --target lines -o run --threads 1",
            "not a recurrent model",
        ),
    ],
)
def test_commands_say_what_a_file_is(command, line, message):
    status, _, errors = command(line)
    assert status == 1
    assert message in " ".join(errors.split())


def test_loaders_say_what_a_file_is(folder):
    for load in load_model, fastnmt.load_layers, fastnmt.LanguageModel:
        with pytest.raises(ModelError, match=r"an XLM translator, not a.*fastnmt\.Translator"):
            load(folder / "a")
    with pytest.raises(ModelError, match="an XLM model, which runs only in PyTorch"):
        _native.Engine(_native.ModelReader(str(folder / "a")))  # As the C library loads.


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.manifest.update(xlm=[]),
        lambda file: file.manifest["xlm"].update(directions=[["en"]]),
        lambda file: file.manifest["xlm"].update(kind="later"),
        lambda file: file.manifest["config"].update(layers=1),
        lambda file: file.tensors.update(output_bias=np.zeros(3, np.float32)),
        lambda file: file.tensors["output_bias"].fill(np.nan),
    ],
)
def test_a_damaged_file_is_refused(folder, tmp_path, damage):
    damage(file := ModelFile.load(folder / "b"))
    file.save(tmp_path / "damaged")
    with pytest.raises(ModelError, match=r"^cannot load \S*damaged: (its|tensor) "):
        Translator(tmp_path / "damaged")


def test_without_torch_info_works_and_the_extra_is_named(folder):
    code = """
import sys
sys.modules["torch"] = None
import fastnmt.cli
fastnmt.cli.build_app()(["info", sys.argv[1]], standalone_mode=False)
try:
    fastnmt.Translator(sys.argv[1])
except ModuleNotFoundError as error:
    print(error)
"""
    output = run_python(code, folder / "b")
    assert "XLM translator" in output
    assert install_command("torch") in output
