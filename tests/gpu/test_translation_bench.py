"""The engine's GPU peer, and the commands that take --device cuda."""

import json

import pytest
import torch
from typer.testing import CliRunner

from fastnmt.benchmark.graphed_search import GraphedSearch
from fastnmt.cli import build_app
from tests.benchmark import mock_gpu
from tests.gpu.support import DEVICE, HAS_GPU
from tests.models.variants import sources_for
from tests.support import LAPTOP_PRESETS, load_engine, tiny_model
from tests.text_models import save_text_model


@pytest.fixture
def graphs(monkeypatch):
    if not HAS_GPU:
        mock_gpu.install(monkeypatch).CUDAGraph = mock_gpu.ReplayedGraph
        monkeypatch.setattr(torch.Tensor, "is_cpu", False)  # A CPU shortcut reads the lengths.


def run(*arguments):
    result = CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize("preset", LAPTOP_PRESETS)
@pytest.mark.parametrize("steps", [0, 3])
def test_the_graphed_search_is_the_engines(preset, steps, graphs, tmp_path):
    model = tiny_model(preset, length_ratio=2)
    model.output_bias[0] += 2 - 1000 * bool(steps)
    sources = sources_for(model, [5, 1, 9, 2, 3, 4])
    expected = load_engine(model, tmp_path).search(sources, beam_size=3, max_length=steps)
    found = GraphedSearch(model.to(DEVICE), 3, batch_size=2, steps=steps)(sources)
    for [(ids, log_prob, score, _)], ours in zip(expected.hypotheses(), found, strict=True):
        assert ours == (ids, pytest.approx(log_prob, abs=2e-4), pytest.approx(score, abs=2e-4))


def test_the_commands(gpu, tmp_path):
    save_text_model(model := tmp_path / "model.safetensors", "cgru")
    save_text_model(language_model := tmp_path / "lm.safetensors", "lm")
    (pairs := tmp_path / "pairs.tsv").write_text("A dog runs.\tUn chien.\n")
    commands = [
        ("translate", "-m", model, "-m", model, "A dog runs.", "--no-split", "--max-length", 5),
        ("sample", "-m", language_model, "--seed", 1, "--max-length", 5),
    ]
    for command in commands:
        assert run(*command, "--device", "cuda") == run(*command)
    command = "score", "-m", model, "--pairs", pairs
    found = float(run(*command, "--device", "cuda:0", "--precision", "bf16"))
    assert found == pytest.approx(float(run(*command)), rel=0.03)


def test_bench_translate(gpu, graphs, tmp_path):
    save_text_model(model := tmp_path / "model.safetensors", "cgru", length_ratio=1)
    (text := tmp_path / "text").write_text("A dog.\nA\n")
    command = "bench", "translate", "-m", model, "-i", text, "--device", "cuda", "--rounds", 1
    command += "--threads", 1
    facts = json.loads(run(*command, "--json", "--beam-size", 2))
    assert [(one["name"], one["share_identical"]) for one in facts["results"]] == [
        ("fastnmt", 1),
        ("PyTorch", 1),
    ]
    assert facts["gpu"]["name"] in run(*command, "--precision", "fp16", "--beam-size", 1)
