"""A network's file in the right hands, in the wrong ones, and after damage."""

import json

import numpy as np
import pytest
from torch import nn

import fastnmt
from fastnmt import ModelError
from fastnmt.export.model_file import ModelFile
from fastnmt.stored import BUILT_IN
from tests.streaming.support import frames
from tests.support import run_cli

OPERATIONS = ["linear", "linear", "gru", "normalize", "elu", "linear", "lstm"]


@pytest.fixture
def modules():
    return [nn.Linear(40, 6), nn.GRU(6, 4), nn.LayerNorm(4), nn.ELU(), nn.LSTM(4, 5)]


@pytest.fixture
def path(tmp_path, modules):
    fastnmt.save_layers(modules, tmp_path / "network.safetensors")
    return tmp_path / "network.safetensors"


def test_the_other_kind_of_file_is_named(path):
    with pytest.raises(ModelError, match=f"cannot load {BUILT_IN}: it holds a translator"):
        fastnmt.load_layers(BUILT_IN)
    with pytest.raises(ModelError, match=r"a streaming network, not a translator; `load_layers`"):
        fastnmt.Translator(path)


def test_info_describes_a_network(path):
    facts = json.loads(run_cli("info", path, "--json").stdout)
    assert facts["operations"] == OPERATIONS
    assert (facts["inputs"], facts["outputs"], facts["state_size"]) == (40, 5, 14)


def test_export_quantises_as_saving_does(path, modules):
    exported, saved = path.with_name("exported"), path.with_name("saved")
    run_cli("export", "-m", path, "--precision", "int8", "-o", exported)
    fastnmt.save_layers(modules, saved, "int8")
    assert exported.read_bytes() == saved.read_bytes()
    tensors = ModelFile.load(saved).tensors
    assert [name for name, x in tensors.items() if x.dtype == np.int8] == ["0.weight"]


def test_a_damaged_or_missing_file_is_named(path):
    path.write_bytes(path.read_bytes().replace(b"none", b"tanh", 1))
    with pytest.raises(ModelError, match=f"cannot load {path}: its checksum"):
        fastnmt.load_layers(path)
    with pytest.raises(ModelError, match="No such file"):
        fastnmt.load_layers(path.with_name("absent"))


def rewritten(path, change):
    file = ModelFile.load(path)
    change(file.manifest["network"], file.manifest["network"]["ops"], file.tensors)
    file.save(path.with_name("changed"))
    return fastnmt.load_layers(path.with_name("changed"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda net, ops, _: net.update(inputs=2**40), "is not between 1 and 65536"),
        (lambda net, ops, _: net.update(inputs=0), "is not between 1 and 65536"),
        (lambda net, ops, _: net.update(inputs=41), "0.weight does not fit"),
        (lambda net, ops, _: ops.clear(), "has no operation"),
        (lambda net, ops, _: ops.pop(0), "a network is a chain"),
        (lambda net, ops, _: ops[4].update(op="embed"), "in 3, the operation 'embed' is not known"),
        (lambda net, ops, _: ops[0]["inputs"].update(addend="input"), "'addend' is not known"),
        (lambda net, ops, _: ops[1]["attributes"].update(activation="relu"), "its gates do not"),
        (lambda net, ops, _: ops[2]["attributes"].update(reverse=True), "cannot run in reverse"),
        (lambda net, ops, _: ops[6].update(op="gru", attributes=ops[2]["attributes"]), "multiple"),
        (lambda net, ops, _: ops[3]["weights"].update(bias="2.weight"), "2.weight is used twice"),
        (lambda net, ops, t: t.update({"3.constants": t["2.constants"]}), "does not fit"),
        (lambda net, ops, t: t.update({"2.constants": -t["2.constants"]}), "epsilon is negative"),
        (lambda net, ops, t: t.update({"0.bias": t["0.bias"] + np.inf}), "NaN or infinity"),
        (lambda net, ops, t: t.update({"0.weight": t["0.weight"].view(np.int32)}), "type I32"),
        (lambda net, ops, t: t.update({"0.weight": np.ones((70_000, 40), "f")}), "65536"),
    ],
)
def test_a_network_that_does_not_fit_is_refused(path, change, message):
    with pytest.raises(ModelError, match=message):
        rewritten(path, change)


def test_every_change_of_one_field_is_refused_or_runs(path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    ops = ModelFile.load(path).manifest["network"]["ops"]
    places = [
        (i, group, key)
        for i, op in enumerate(ops)
        for group in ("inputs", "weights", "attributes")
        for key in op[group]
    ]
    outcomes = set()
    for i, group, key in places:
        for value in (None, -1, False, "tanh", "checksum", "2.bias", "4.state_l0.weight", {}):

            def change(_, ops, tensors, i=i, group=group, key=key, value=value):
                ops[i][group].pop(key) if value is None else ops[i][group].update({key: value})

            try:
                y, _ = rewritten(path, change)(frames(2, 2, 40))
                assert np.isfinite(y).all()
                outcomes.add("ran")
            except ModelError:
                outcomes.add("refused")
    assert outcomes == {"ran", "refused"}
