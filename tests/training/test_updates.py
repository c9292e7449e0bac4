"""The optimisers, the schedules, and what one update computes."""

from copy import deepcopy
from types import SimpleNamespace

import pytest
import torch

from fastnmt.training.optimizer import Optimizer
from fastnmt.training.schedule import ScheduleState, learning_rate
from fastnmt.training.settings import LoopSettings
from fastnmt.training.task import Batch
from fastnmt.training.update import Updater
from fastnmt.training.workers import Workers

TORCHS = {
    "adam": lambda p: torch.optim.Adam(p, 0.1, betas=(0.9, 0.98)),
    "adadelta": lambda p: torch.optim.Adadelta(p, 0.1, rho=0.95, eps=1e-6),
    "sgd": lambda p: torch.optim.SGD(p, 0.1),
}


@pytest.mark.parametrize("name", TORCHS)
@pytest.mark.parametrize(("clip", "decay"), [(0, 0), (3, 0), (3, 0.2)])
def test_optimizers_equal_torchs(name, clip, decay):
    torch.manual_seed(0)
    ours = torch.nn.Linear(37, 5)
    theirs = deepcopy(ours)
    settings = LoopSettings(optimizer=name, clip_norm=clip, weight_decay=decay)
    optimizer = Optimizer(dict(ours.named_parameters()), settings)
    reference = TORCHS[name](theirs.parameters())
    for size in (0.01, 5, 0.1, 30):  # Under the clip, and over it.
        for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            other.grad = size * torch.randn_like(other)
            mine.grad = other.grad.clone()
        optimizer.step(0.1, float(optimizer.gradient_norm()))
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), clip or torch.inf)
        theirs.weight.data *= 1 - 0.1 * decay
        reference.step()
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_the_loss_is_averaged_over_the_joined_batchs_sentences_before_clipping():
    model = torch.nn.Linear(1, 1, bias=False)
    task = SimpleNamespace(model=model, loss=lambda slope, _: slope * model.weight.sum())
    batches = [Batch(30.0, 1, 7, 0, None), Batch(10.0, 3, 9, 0, None)]
    for clip, change in ((20, 10), (4, 4)):
        model.weight.data.fill_(1)
        settings = LoopSettings(optimizer="sgd", clip_norm=clip, accumulate=2)
        updater = Updater(task, settings, Workers(torch.device("cpu")))
        assert updater.update(0, batches, 1.0) == (40, 10)
        assert model.weight.item() == 1 - change


def rates(points, state=None, **settings):
    """At each (updates, epochs, share done), in turn."""
    state = state or ScheduleState()
    return [learning_rate(LoopSettings(learning_rate=1, **settings), state, *p) for p in points]


def test_linear():
    points = [(0, 0, done) for done in (0, 0.1, 0.2, 0.6, 0.9999)]
    assert rates(points, warm_up=0.2) == pytest.approx([0.01, 0.5, 1, 0.5, 0.01])


def test_inverse_square_root():
    points = [(update - 1, 0, 0) for update in (1, 2000, 4000, 16000)]
    assert rates(points, schedule="inverse_sqrt", warm_up=4000) == [1 / 4000, 0.5, 1, 0.5]


def test_sutskevers_halving():
    points = [(0, epochs, 0) for epochs in (0, 4.99, 5, 5.49, 5.5, 7.4)]
    found = rates(points, schedule="halving", warm_up=0, halve_after=5, halve_every=0.5)
    assert found == [1, 1, 1 / 2, 1 / 2, 1 / 4, 1 / 32]


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        ([5, 4, 3, 2, 1], [1, 1, 1, 1 / 2, 1 / 4]),
        ([5, 6, 3, 4, 1], [1, 1 / 2, 1 / 4, 1 / 8, 1 / 16]),
    ],
)
def test_plateau(losses, expected):
    state, found = ScheduleState(), []
    for epoch, loss in enumerate(losses, 1):
        state.end_epoch(epoch, loss)
        found += rates([(0, epoch + 0.5, 0)], state, schedule="plateau", warm_up=0, halve_after=4)
    assert found == expected
