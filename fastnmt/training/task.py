"""What the loop asks of the thing that it trains."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol

from torch import Tensor, nn


class Batch(NamedTuple):
    """Cheap to make: every process lists all the batches, and loads only its own."""

    content: Any  # For the task's `loss`.
    examples: int  # An update's loss is divided by the sum of these.
    tokens: int  # The reported loss, by the sum of these.
    epochs: float  # How much of the data has been seen after this batch.
    position: Any  # JSON values, from which `batches` goes on after this batch.


class Task(Protocol):
    @property
    def model(self) -> nn.Module: ...

    def batches(self, position: Any) -> Iterator[Batch]:
        """Endless, and the same in every process. A `position` of None is the beginning."""

    def loss(self, content: Any, bf16: bool) -> Tensor:
        """Summed over the batch. Any randomness comes from torch's generators."""

    def validate(self) -> dict[str, float]:
        """Figures for the log, among them `loss`. Raises FloatingPointError if it is not finite."""

    def merit(self, figures: Mapping[str, Any]) -> tuple[float, ...]:
        """Greater for a better model."""

    def keep(self) -> None:
        """Make the model that was just validated the run's result."""

    def samples(self) -> list[dict[str, str]]:
        """What the run's result makes of a few inputs, for the end of the log."""
