"""What Python reads from a model file: its tokenizers, `about` and `config`."""

import json
import random

import numpy as np
import pytest
from sentencepiece import sentencepiece_model_pb2

from fastnmt import ModelError, Translator
from fastnmt.cli.models import export, info
from fastnmt.export.model_file import ModelFile
from fastnmt.export.pytorch import load_model
from fastnmt.text import listed
from fastnmt.text.base import LONGEST_PIECE
from fastnmt.text.tokenizer import learn_tokenizer, load_tokenizer
from fastnmt.text.words import from_list
from tests.text_models import save_text_model

TEXT = "One, two é e\u0301 ’ \u00a0 中文 😀"


@pytest.fixture
def path(tmp_path):
    save_text_model(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def change(path, edit):
    file = ModelFile.load(path)
    edit(file)
    file.save(path)


def vocabulary(**changes):
    def edit(file):
        header, _ = listed.unpack(file.tensors["tokenizer.target"].tobytes())
        header |= {key: value(header[key]) for key, value in changes.items()}
        proto = json.dumps(header).encode()
        file.tensors["tokenizer.target"] = np.frombuffer(proto, np.uint8)

    return edit


def as_spelling(file):
    pieces = listed.unpack(file.tensors["tokenizer.target"].tobytes())[0]["pieces"]
    spelling = learn_tokenizer(["abcdefghijklmnopqrstuvwxyz"], len(pieces), "spelling", width=7)
    file.tensors["tokenizer.target"] = np.frombuffer(spelling.proto, np.uint8)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda file: file.manifest.update(about=[1]), "about is not a JSON object"),
        (lambda file: file.manifest.update(config="x"), "config is not a JSON object"),
        (lambda file: file.manifest.update(about={"source_language": 1}), "source_language"),
        (lambda file: file.manifest.update(about={"source_language": "\udcff"}), "source_lang"),
        (lambda file: file.manifest.update(eos=2), "EOS is 2, but its tokenizer's is 0"),
        (lambda file: file.manifest.pop("program"), "'program' is missing"),
        (lambda file: file.tensors["output_bias"].fill(np.nan), "output_bias holds NaN"),
        (lambda file: file.tensors.update(spare=np.full((2, 2), np.inf, "f")), "spare holds NaN"),
        (vocabulary(pieces=lambda old: [*old[:-1], "\udcff"]), "vocabulary is damaged"),
        (vocabulary(pieces=lambda old: [*old[:-1], "x" * 9999]), "over 8,192 characters"),
        (vocabulary(pieces=lambda old: old[:-1]), "differ in size"),
        (vocabulary(unk=lambda old: True), "unk cannot be True"),
        (as_spelling, "differ in size"),
    ],
)
def test_each_reader_names_the_damage(path, edit, message):
    change(path, edit)
    output = path.with_name("output.safetensors")
    readers = [lambda: export(output, path, "int8")]
    if not message.startswith("spare"):  # Translating never reads it.
        readers += [lambda: Translator(path), lambda: info(path)]
    for reader in readers:
        with pytest.raises(ModelError, match=f"cannot load {path}: .*{message}"):
            reader()
    assert not output.exists()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"encoder_size": 65536, "decoder_size": 65536}, "does not fit its config"),
        ({"source_vocab_size": 10**12}, "does not fit its config"),
        ({"source_vocab_size": 10**30}, "config is damaged"),
        ({"encoder_layers": 65536, "encoder_transitions": 65536}, "layers, but only"),
        ({"encoder_size": 1e9}, "encoder_size is not an integer"),
        ({"encoder_layers": "2"}, "encoder_layers is not an integer"),
        ({"dropout": None}, "config is damaged"),
        ({"future": 1}, "needs a newer fastnmt"),
    ],
)
def test_a_config_allocates_nothing_that_the_file_does_not_hold(path, config, message):
    change(path, lambda file: file.manifest["config"].update(config))
    with pytest.raises(ModelError, match=message):
        load_model(path)


def test_a_token_too_long_to_store_is_never_learnt():
    words = learn_tokenizer(["a" * LONGEST_PIECE, "b" * (LONGEST_PIECE - 1)], 9, "word")
    assert [len(piece) for piece in words.pieces[2:]] == [LONGEST_PIECE]


@pytest.fixture(scope="module")
def proto(translator):
    return translator.source_tokenizer.proto


def use(tokenizer):
    ids = tokenizer.encode(TEXT)
    assert tokenizer.encode_many([TEXT]) == [ids]
    assert len(tokenizer.tokens(TEXT)) == len(ids)
    tokenizer.normalize(TEXT)
    tokenizer.decode([*ids, tokenizer.unk])


@pytest.mark.parametrize("spec", ["normalizer_spec", "denormalizer_spec"])
def test_rules_that_would_blow_up_a_text(proto, spec):
    model = sentencepiece_model_pb2.ModelProto.FromString(proto)
    rules = model.normalizer_spec.precompiled_charsmap
    end = 4 + int.from_bytes(rules[:4], "little")
    getattr(model, spec).precompiled_charsmap = rules[:end] + b"x" * len(rules[end:]) + b"\0"
    for load in (load_tokenizer, lambda model: from_list(["a", "b"], 0, 1, model)):
        with pytest.raises(ModelError, match="writes over 256 bytes"):
            load(model.SerializeToString())


@pytest.mark.parametrize(
    ("surface", "message"), [(b"x" * 9999, "UNK in over"), (b"\xff", "damaged")]
)
def test_what_stands_for_unk(proto, surface, message):
    model = sentencepiece_model_pb2.ModelProto.FromString(proto)
    model.trainer_spec.unk_surface = "~" * len(surface)
    changed = model.SerializeToString()
    at = changed.rindex(b"\xe2\x02") if len(surface) == 1 else changed.index(b"~" * len(surface))
    changed = changed[:at] + changed[at:].replace(b"~" * len(surface), surface, 1)
    with pytest.raises(ModelError, match=message):
        use(load_tokenizer(changed))


def test_any_changed_byte_of_a_sentencepiece_model_works_or_is_refused(proto):
    model = sentencepiece_model_pb2.ModelProto.FromString(proto)
    del model.pieces[300:]
    proto, rng, outcomes = model.SerializeToString(), random.Random(0), set()
    for _ in range(200):
        changed = bytearray(proto)
        changed[rng.randrange(rng.choice([5000, len(proto)]))] = rng.randrange(256)
        try:
            use(load_tokenizer(bytes(changed)))
            outcomes.add("works")
        except ModelError:
            outcomes.add("refused")
    assert outcomes == {"works", "refused"}
