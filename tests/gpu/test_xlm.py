"""XLM with `device="cuda"`, where PyTorch runs the network."""

import pytest
import torch

from fastnmt import Translator
from fastnmt.xlm.files import save_model
from tests.gpu.support import needs_gpu
from tests.xlm import toy
from tests.xlm.support import LINES, encoder_decoder

for module in ("sacrebleu", "matplotlib", "filelock"):
    pytest.importorskip(module)

from fastnmt.xlm.classification import train_classifier  # noqa: E402
from fastnmt.xlm.pretraining import pretrain  # noqa: E402
from fastnmt.xlm.translation import train_translator  # noqa: E402
from tests.training.support import tensors  # noqa: E402

pytestmark = needs_gpu
LABELLED = [(a, b, "cat" if "cat" in a else "none") for a, b in toy.pairs(60, 4)]
TASKS = {
    "pretrain": (pretrain, toy.TEXT | toy.PAIRS, toy.SHORT),
    "translate": (train_translator, toy.TEXT | toy.PAIRS, toy.SHORT),
    "classify": (
        train_classifier,
        {"en": LABELLED},
        {key: value for key, value in toy.SHORT.items() if key != "stream_length"},
    ),
}


@pytest.mark.parametrize("task", TASKS)
def test_training_gives_the_cpus_weights(tmp_path, task):
    train, text, settings = TASKS[task]
    runs = {"cpu": ("cpu", "fp32"), "fp32": ("cuda", "fp32"), "bf16": ("cuda", "bf16")}
    for name, (device, precision) in runs.items():
        own = settings | {"dropout": 0, "precision": precision}
        train(text, tmp_path / name, vocabulary=toy.vocabulary(), settings=own, device=device)
    expected, found, rounded = (
        torch.cat([x.flatten() for _, x in sorted(tensors(tmp_path / name).items())])
        for name in runs
    )
    # Adam gives rounding's noise a whole step where a gradient is 0, so some weights stray.
    assert (found - expected).abs().quantile(0.95) < 1e-5
    assert (rounded - expected).abs().quantile(0.95) < 1e-2


@pytest.mark.parametrize(("precision", "error"), [("fp32", 1e-5), ("fp16", 4e-3), ("bf16", 3e-2)])
def test_translating(tmp_path, precision, error):
    save_model(encoder_decoder([("en", "fr")]), tmp_path / "model")
    cpu, gpu = Translator(tmp_path / "model"), Translator(tmp_path / "model", "cuda", precision)
    assert gpu.score(LINES, LINES[::-1]) == pytest.approx(cpu.score(LINES, LINES[::-1]), rel=error)
    expected, found = (one.translate(LINES, beam_size=3, max_length=6) for one in (cpu, gpu))
    assert [one.score for one in found] == pytest.approx([one.score for one in expected], 9 * error)
    if precision == "fp32":
        assert [one.tokens for one in found] == [one.tokens for one in expected]
