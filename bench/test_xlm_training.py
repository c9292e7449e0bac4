"""One MLM update beside `transformers`': the same weights, batch, dropout, clipping and Adam."""

import pytest
import torch

from fastnmt.ops import has_fast_bf16
from fastnmt.ops.functional import NO_TOKEN
from fastnmt.text.words import from_list
from fastnmt.training.optimizer import Optimizer
from fastnmt.training.workers import tune_process
from fastnmt.xlm.models import Pretrained
from fastnmt.xlm.objectives import masked
from fastnmt.xlm.settings import PretrainingSettings, resolve_settings
from fastnmt.xlm.transformer import Text
from tests.xlm.peer import as_transformers

THREADS = 2
IGNORED = -100  # By `cross_entropy`.


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(
    ("preset", "vocabulary", "streams", "rounds"),
    [("small", 4000, 16, 30), ("laptop", 8000, 16, 15), ("paper-translation", 60_000, 4, 3)],
    ids=["small", "laptop", "paper"],
)
def test_an_mlm_update(race, figure, preset, vocabulary, streams, rounds, precision):
    """The paper's batch is 64 streams; four keep this short, and leave Adam a larger share."""
    pytest.importorskip("transformers")
    if (bf16 := precision == "bf16") and not has_fast_bf16("cpu"):
        pytest.skip("this processor has no fast bf16")
    tune_process(THREADS)
    torch.manual_seed(0)
    config, settings = resolve_settings(PretrainingSettings, preset, {}, None, False)
    words = from_list([f"w{i}" for i in range(vocabulary)], eos=0, unk=1)
    model = Pretrained(config, words, ["en", "fr"], ["mlm"])
    peer = as_transformers(model, causal=False)
    tokens = torch.randint(2, vocabulary, (streams, config.stream_length))
    text, answers = masked(model, Text.of(tokens, 1))
    labels = answers.masked_fill(answers == NO_TOKEN, IGNORED)
    inputs = {"langs": torch.ones_like(tokens), "lengths": torch.full((streams,), tokens.shape[1])}
    count, rate = int((answers != NO_TOKEN).sum()), 1e-5

    def our_loss():
        return model.loss(text, answers, False, bf16) / count

    def their_loss():
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            logits = peer(text.tokens, **inputs).logits
            return torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())

    with torch.no_grad():
        model.eval(), peer.eval()
        figure(
            "difference in the loss, %", 100 * abs(float(our_loss() / their_loss()) - 1), most=0.1
        )
        model.train(), peer.train()

    optimizer = Optimizer(dict(model.named_parameters()), settings)
    adam = torch.optim.Adam(peer.parameters(), rate, (settings.beta1, settings.beta2), fused=True)

    def ours():
        optimizer.clear_gradients()
        our_loss().backward()
        optimizer.step(rate, float(optimizer.gradient_norm()))

    def theirs():
        adam.zero_grad()
        their_loss().backward()
        torch.nn.utils.clip_grad_norm_(peer.parameters(), settings.clip_norm, foreach=True)
        adam.step()

    theirs()
    seconds, peers = race(ours, {"transformers": theirs}, rounds)
    figure("fastnmt: tokens a second", tokens.numel() / seconds)
    figure("transformers: tokens a second", tokens.numel() / peers["transformers"])
    figure("times transformers", peers["transformers"] / seconds, least=1.5)
