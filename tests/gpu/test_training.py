"""`--device cuda`. Without a GPU, Triton's interpreter runs the first of these on the CPU."""

import pytest
import torch

from fastnmt import Translator
from fastnmt.ops import backends
from tests.gpu.support import DEVICE, needs_gpu
from tests.support import toy_pairs

for module in ("sacrebleu", "matplotlib", "filelock"):
    pytest.importorskip(module)

from tests.training.support import at_update, stop, tensors, train  # noqa: E402


def test_updates_on_triton_equal_the_cpus(tmp_path, triton):
    pairs = [("one two", "un deux"), ("two", "deux")]
    settings = {"optimizer": "sgd", "learning_rate": 0.1, "warm_up": 0, "dropout": 0}
    settings |= {"batch_sentences": 2, "epochs": 2, "valid_every": 9}
    with backends.forced(None):
        train(tmp_path / "cpu", pairs, pairs[1:], **settings)
    train(tmp_path / "triton", pairs, pairs[1:], device=DEVICE, **settings)
    ours, theirs = tensors(tmp_path / "triton"), tensors(tmp_path / "cpu")
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)


@needs_gpu
@pytest.mark.parametrize(("preset", "precision"), [("cgru", "fp32"), ("luong", "bf16")])
def test_a_run_on_the_gpu_resumes_and_learns(tmp_path, preset, precision):
    settings = {"epochs": 12, "valid_every": 100, "precision": precision, "device": "cuda"}
    pairs = toy_pairs(800)
    train(tmp_path, pairs, preset=preset, control=at_update(50, stop), **settings)
    log = train(tmp_path, pairs, preset=preset, **settings).log
    [resumed] = [record for record in log if record["event"] == "resume"]
    assert (resumed["updates"], resumed["device"], resumed["precision"]) == (50, "cuda", precision)
    sources, targets = zip(*toy_pairs(100, seed=1), strict=True)
    results = Translator(tmp_path).translate(sources)
    assert sum(r.text == target for r, target in zip(results, targets, strict=True)) >= 80
