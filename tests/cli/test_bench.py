import json
import sys
from xml.etree import ElementTree

import pytest
import torch

from fastnmt.benchmark import layers, timing
from fastnmt.cli import main
from fastnmt.extras import install_command
from tests.benchmark import mock_gpu
from tests.docs.pages import blocks
from tests.support import ROOT, run_python
from tests.text_models import save_text_model

TINY = "--batch 3 --time 4 --input 5 --hidden 7 --threads 1 --rounds 1"
TWO_SHAPES = "suite --match ,8,8 --match ,8,4 --threads 1 --rounds 1 --only torch"
KERNELS = """
import numpy as np
import torch

def gru(weights, threads, scale=1.0):
    def layer(x, state):
        lib = torch if isinstance(x, torch.Tensor) else np
        h, outputs, size = state[0], [], state.shape[-1]
        for step in x:
            a = step @ weights["weight_ih_l0"].T + weights["bias_ih_l0"]
            b = h @ weights["weight_hh_l0"].T + weights["bias_hh_l0"]
            gates = 1 / (1 + lib.exp(-(a + b)))
            r, z = gates[:, :size], gates[:, size : 2 * size]
            h = z * h + (1 - z) * lib.tanh(a[:, 2 * size :] + r * b[:, 2 * size :])
            outputs.append(h)
        return scale * lib.stack(outputs), h[None]
    return layer

def slightly_off(weights, threads):
    return gru(weights, threads, 1.001)

def not_finite(weights, threads):
    return gru(weights, threads, np.nan)

def forgets_a_gradient(weights, threads):
    return gru(weights | {"bias_hh_l0": weights["bias_hh_l0"].detach()}, threads)

def overwrites_x(weights, threads):
    def layer(x, state):
        x[0] = 0
        return gru(weights, threads)(x, state)
    return layer

def overwrites_state(weights, threads):
    def layer(x, state):
        output, state[:] = gru(weights, threads)(x, state)
        return output, state
    return layer

def one_way(weights, threads):
    if "weight_ih_l0_reverse" in weights:
        raise NotImplementedError("one direction only")
    return gru(weights, threads)

def raises(weights, threads):
    return gru(weights, threads) if len(weights) == 4 else weights["absent"]

def forgets_the_layer(weights, threads):
    gru(weights, threads)

def flat_state(weights, threads):
    return lambda x, state: (gru(weights, threads)(x, state)[0], state[0])

def returns_nothing(weights, threads):
    return lambda x, state: None
"""


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs `fastnmt bench` in this process, with turns of one call and no pauses."""
    for name in ("_WARM_UP", "_TURN", "_SAMPLE", "_MOST_NAPS"):
        monkeypatch.setattr(timing, name, 0)
    monkeypatch.setattr("fastnmt.cli.console._FIRST_REMINDER", 1000)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(KERNELS)
    threads = torch.get_num_threads()

    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["fastnmt", "bench", *line.split()])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed.err
        return printed

    yield run
    torch.set_num_threads(threads)


def svg_texts(path):
    return ["".join(text.itertext()) for text in ElementTree.parse(path).findall(".//{*}text")]


def test_the_manuals_kernel_agrees(run, tmp_path):
    [block] = (one for one in blocks(ROOT / "docs/benchmarking.md") if one.language == "python")
    (tmp_path / "manual.py").write_text(block.text)
    facts = json.loads(run(f"layer {TINY} --only torch --against manual.py:gru --json").out)
    assert [result["agrees"] for result in facts["shapes"][0]["results"]] == [True, True]


def test_layer(run):
    facts = json.loads(run(f"layer {TINY} --against mine.py:gru --json").out)
    [shape] = facts["shapes"]
    results = {result["name"]: result for result in shape["results"]}
    assert {"fastnmt frozen", "fastnmt live", "torch", "mine.py:gru"} <= results.keys()
    assert all(result["agrees"] for result in results.values())
    best = min(result["seconds"] for result in results.values() if result["is_peer"])
    ours = results["fastnmt frozen"]
    assert ours["times_fastest_peer"] == best / ours["seconds"]
    peak = facts["peak_multiply_adds_per_second"]["fp32"]
    assert ours["share_of_peak"] == pytest.approx(3 * 4 * 21 * 12 / ours["seconds"] / peak)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("slightly_off", "its output has a relative RMS error of 1.0e-03"),
        ("not_finite", "its output is NaN or infinite in 84 of 84 places"),
        ("flat_state", "its h has the shape (3, 7), and should have (1, 3, 7)"),
        ("forgets_a_gradient --backward", "its gradient of bias_hh_l0 has a relative RMS error"),
    ],
)
def test_a_wrong_kernel_is_flagged(run, kernel, message):
    done = run(f"layer {TINY} --only torch --against mine.py:{kernel}", status=1)
    assert done.out.count("WRONG") == 1
    assert message in done.err


def test_a_kernel_that_overwrites_its_input_takes_the_blame_alone(run):
    line = f"layer {TINY} --only torch --only frozen --against mine.py:overwrites"
    [results] = (s["results"] for s in json.loads(run(f"{line}_x --json", status=1).out)["shapes"])
    assert [result["agrees"] for result in results] == [True, True, False]
    assert "overwrote the initial state" in run(f"{line}_state", status=1).err


def test_the_mean_of_a_wrong_kernel_is_marked(run):
    line = f"{TWO_SHAPES} --against mine.py:slightly_off"
    assert "mine.py:slightly_off (WRONG)" in run(line, status=1).out.partition("Geometric")[2]
    means = json.loads(run(f"{line} --json", status=1).out)["geometric_means"]
    assert [(mean["agrees"], mean["shapes"]) for mean in means.values()] == [(True, 2), (False, 2)]


def test_a_kernel_that_raises_loses_only_that_shape(run):
    done = run(f"{TWO_SHAPES} --against mine.py:raises", status=1)
    line = KERNELS[: KERNELS.index('"absent"')].count("\n") + 1
    assert f"mine.py:raises is left out: line {line}: KeyError: 'absent'" in done.err
    assert "mine.py:raises (1 of 2 shapes)" in done.out


def test_a_kernel_may_decline_a_shape(run):
    assert "one direction only" in run(f"{TWO_SHAPES} --against mine.py:one_way").err


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("returns_nothing", "the layer should return (output, h)"),
        ("forgets_the_layer", "should return a layer to call, not NoneType"),
    ],
)
def test_a_kernel_that_breaks_the_contract_is_told_how(run, kernel, message):
    assert message in run(f"layer {TINY} --only torch --against mine.py:{kernel}", status=1).err


def test_ctrl_c_keeps_the_finished_shapes(run, monkeypatch):
    def compare(contest, shape, compare=layers.Contest.compare):
        if shape.bidirectional:
            raise KeyboardInterrupt
        return compare(contest, shape)

    monkeypatch.setattr(layers.Contest, "compare", compare)
    done = run(TWO_SHAPES, status=130)
    assert "interrupted after 1 of 2 shapes" in done.err
    assert "33,1,8,8" in done.out
    facts = json.loads(run(f"{TWO_SHAPES} --json", status=130).out)
    assert (len(facts["shapes"]), facts["finished"]) == (1, False)
    assert not run(f"layer {TINY} --only torch --bidirectional", status=130).out


def test_progress_and_a_kernels_prints_stay_out_of_the_results(run, monkeypatch, tmp_path):
    monkeypatch.setattr("fastnmt.cli.console._FIRST_REMINDER", 0.01)
    chatty = KERNELS.replace("    def layer", "    print('packing')\n    def layer")
    (tmp_path / "chatty.py").write_text(f"import time; time.sleep(0.2); print('built'){chatty}")
    done = run(f"layer {TINY} --only torch --against chatty.py:gru --json")
    assert json.loads(done.out)["finished"]
    for said in ("loading the rivals", "built", "measuring 3,4,5,7", "packing"):
        assert said in done.err


def test_two_versions_of_a_kernel(run, tmp_path):
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "k.py").write_text(KERNELS)
        (tmp_path / name / "kernel_parts.py").write_text("")
    line = f"layer {TINY} --only torch --against old/k.py:gru --against new/k.py:gru"
    assert {"old/k.py:gru", "new/k.py:gru"} <= set(run(line).out.split())
    late = KERNELS.replace("    def layer", "    import kernel_parts\n    def layer")
    (tmp_path / "new" / "k.py").write_text(late)
    assert "old and new both have a module kernel_parts" in run(line, status=1).err


def test_a_suite_of_ones_own_shapes(run):
    out = run("suite --shape 2,3,4,5 --shape 3,4,5,6,ragged --only torch --rounds 1").out
    assert [line[:14].strip() for line in out.splitlines() if line[:1].isdigit()] == [
        "2,3,4,5",
        "3,4,5,6 ragged",
    ]


def test_a_users_name_stays_text(run, tmp_path):
    pytest.importorskip("matplotlib")
    name = r"_[red]$\x$<b>.py"
    (tmp_path / name).write_text(KERNELS)
    for command in (f"layer {TINY}", "suite --match ,8,8 --match 1,1,256 --threads 1 --rounds 1"):
        assert name in run(f"{command} --only torch --against {name}:gru --plot a.svg").out
        assert any(text.startswith(name) for text in svg_texts(tmp_path / "a.svg"))


def test_suite_with_a_mode_that_some_shapes_lack(run, tmp_path):
    pytest.importorskip("matplotlib")
    line = "suite --cell lstm --precision int8 --match ,8,4 --match ,8,8 --threads 1 --rounds 1"
    assert "Geometric means" in run(line).out
    facts = json.loads(run(f"{line} --json --plot a.svg").out)
    first, second = (shape["results"][0]["times_torch"] for shape in facts["shapes"])
    mean = facts["geometric_means"]["fastnmt frozen int8"]["times_torch"]
    assert mean == pytest.approx((first * second) ** 0.5)
    assert any(facts["machine"]["cpu"] in text for text in svg_texts(tmp_path / "a.svg"))


def test_missing_peers_are_named(run, monkeypatch):
    monkeypatch.setattr(layers, "find_spec", lambda name: name == "onnx")
    done = run(f"layer {TINY}")
    assert "not installed: onnxruntime, openvino" in done.err
    assert "not installed: onnxruntime, openvino" in done.out
    assert "OpenVINO" not in done.out
    assert install_command("bench") in run("layer --only openvino", status=1).err


def test_chos_gru(run):
    done = run(f"layer {TINY} --reset-before --only torch --against mine.py:gru", status=1)
    assert "mine.py:gru disagrees at 3,4,5,7 reset-before" in done.err


def test_on_a_mock_gpu(run, monkeypatch, tmp_path):
    pytest.importorskip("matplotlib")
    mock_gpu.install(monkeypatch)
    line = "layer --device cuda --precision fp16 --time 3 --hidden 8 --against mine.py:gru"
    facts = json.loads(run(f"{line} --json").out)
    assert facts["machine"]["gpu"]["name"] == "Mock GPU"
    results = {result["name"]: result for result in facts["shapes"][0]["results"]}
    assert results["torch"]["variant"] == "cuDNN"
    assert results["fastnmt persistent"]["times_torch"]
    assert "threads" not in run(line).out

    done = run("suite --device cuda --match ,8,8 --match 1,1,256 --rounds 1 --plot a.svg")
    assert done.err.count("fastnmt persistent is left out: the layer does not fit") == 1
    assert "Mock GPU" in svg_texts(tmp_path / "a.svg")
    assert "does not fit" in run("layer --device cuda --only persistent", status=1).err


def test_a_missing_or_full_gpu_takes_one_line(run, monkeypatch):
    def build(problem):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate\nmuch")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    [line] = run("layer --device cuda", status=1).err.splitlines()
    assert "needs an NVIDIA GPU" in line
    mock_gpu.install(monkeypatch)
    monkeypatch.setattr("fastnmt.benchmark.rivals.gpu_ours.build", build)
    [_, line] = run("layer --device cuda", status=1).err.splitlines()
    assert line.endswith("too little free memory to measure the shape 8,50,128,128")


def test_translate_with_a_source_of_characters(run, tmp_path):
    save_text_model(tmp_path / "spelt", "belinkov-char", "spelling")
    (tmp_path / "text").write_text("one\n\ntwo three\n")
    facts = json.loads(run("translate -m spelt -i text --rounds 1 --threads 1 --json").out)
    assert facts["sentences"] == 2
    assert [result["share_identical"] for result in facts["results"]] == [1, 1]


def test_translate(run, tmp_path):
    assert "times PyTorch" in run("translate --lines 2 --rounds 1 --threads 1").out
    (tmp_path / "text").write_text("Go.\n\nWhere is the station?\n")
    facts = json.loads(run("translate -i text --precision fp32 --threads 1 --json").out)
    assert facts["sentences"] == 2
    assert [result["share_identical"] for result in facts["results"]] == [1, 1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("layer --cell rnn", "cell is 'rnn'"),
        ("suite --cell rnn --random 2", "cell is 'rnn'"),
        ("layer --hidden 0", "hidden is 0"),
        ("layer --threads 0", "threads is 0"),
        ("layer --rounds 0", "rounds is 0"),
        ("layer --precision bf16", "precision is 'bf16'"),
        ("layer --device tpu", "device is 'tpu'"),
        ("layer --device cuda --precision int8", "precision is 'int8'"),
        ("layer --device cuda --threads 2", "--threads is for the CPU"),
        ("layer --device cuda --backward --only persistent", "are triton, torch, compile"),
        ("suite --cell lstm --reset-before", "a form of the GRU"),
        ("layer --precision int8 --backward", "no backward"),
        ("layer --cell grconv --bidirectional", "never bidirectional"),
        ("layer --resets --ragged", "without ragged rows"),
        ("layer --backward --only frozen", "the rivals here are live, torch"),
        ("layer --plot chart.txt", "must end in .svg"),
        ("layer --plot nowhere/chart.svg", "existing folder"),
        ("layer --against mine.py", "expected FILE.py:FUNCTION"),
        ("layer --against absent.py:gru", "no file absent.py"),
        ("layer --against mine.py:lstm", "no function 'lstm'"),
        ("layer --against mine.py:gru --against mine.py:gru", "twice"),
        ("layer --against typo.py:gru", "typo.py cannot be imported: line 2: NameError"),
        ("suite --shape 1,2,3", "expected B,T,I,H"),
        ("suite --shape 1,2,3,4,raged", "then any of bidirectional, ragged, resets"),
        ("suite --match 999", "fits none of the shapes"),
        ("translate -i empty", "empty has no sentences"),
        ("translate -i long", "line 2 is longer than the limit"),
    ],
)
def test_bad_input(run, tmp_path, line, message):
    (tmp_path / "typo.py").write_text("import numpy\nnupmy.zeros(1)\n")
    (tmp_path / "empty").write_text("\n \n")
    (tmp_path / "long").write_text("Go.\n" + "cat dog " * 1000)
    done = run(line, status=1)
    assert message in done.err
    assert not done.out


def test_other_commands_import_none_of_it():
    code = "import sys, fastnmt.cli; print({'fastnmt.benchmark', 'numpy'} & sys.modules.keys())"
    assert run_python(code) == "set()\n"
