"""The learning rate of each update."""

import math
from dataclasses import dataclass

from fastnmt.training.settings import LoopSettings

_LEAST_SHARE = 0.01  # Of the full rate, so that a run's first and last updates do something.


@dataclass
class ScheduleState:
    warmed_updates: int | None = None  # The updates that the warm-up took, once it is over.
    warmed_share: float = 0.0  # The share of the run that it took.
    epoch_loss: float | None = None  # The validation loss after the last whole epoch.
    stalled_at: int | None = None  # The first epoch that did not lower it.

    def end_epoch(self, epoch: int, loss: float) -> None:
        if self.stalled_at is None and self.epoch_loss is not None and loss >= self.epoch_loss:
            self.stalled_at = epoch
        self.epoch_loss = loss


def learning_rate(
    settings: LoopSettings, state: ScheduleState, updates: int, epochs: float, done: float
) -> float:
    """The rate after this many updates and epochs, which are the share `done` of the run."""
    if state.warmed_updates is None:
        elapsed = updates + 1 if settings.warm_up >= 1 else done
        if elapsed < settings.warm_up:
            share = elapsed / settings.warm_up
            return settings.learning_rate * (share or _LEAST_SHARE)
        state.warmed_updates, state.warmed_share = updates + 1, done
    match settings.schedule:
        case "linear":
            share = max((1 - done) / max(1 - state.warmed_share, 1e-9), _LEAST_SHARE)
        case "constant":
            share = 1.0
        case "inverse_sqrt":
            share = math.sqrt(state.warmed_updates / (updates + 1))
        case "halving":
            share = _halved(epochs, settings.halve_after, settings.halve_every)
        case "plateau":
            share = _halved(epochs, min(settings.halve_after, state.stalled_at or math.inf), 1)
    return settings.learning_rate * share


def _halved(epochs: float, first: float, every: float) -> float:
    return 1.0 if epochs < first else 0.5 ** (1 + math.floor((epochs - first) / every))
