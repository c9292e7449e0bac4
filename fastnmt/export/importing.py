"""What the importers of other toolkits' models share."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fastnmt.errors import ModelError
from fastnmt.models import ModelConfig, Seq2Seq

State = dict[str, Tensor]
"""Our parameters by name."""


class Options:
    """A model's own settings. `dash` is what its toolkit writes before one."""

    def __init__(self, path: Path, values: Mapping[str, Any], dash: str) -> None:
        self._path, self._values, self._dash = path, values, dash

    def get(self, key: str, default: Any = None) -> Any:
        return self._values.get(key, default)

    def count(self, key: str, default: int | None = None, least: int = 1) -> int:
        value = self.get(key, default)
        if type(value) is not int or value < least:
            needed = f"only {least} or more"
            raise ModelError(f"{self._path} has {self._dash}{key} {value} ({needed})")
        return value

    def allow_only(self, choices: Mapping[str, tuple[object, ...]]) -> None:
        """An absent option is taken to have its first choice."""
        self.refuse(
            f"{key} {self.get(key)} (only {', '.join(map(str, allowed))})".lower()
            for key, allowed in choices.items()
            if self.get(key, allowed[0]) not in allowed
        )

    def refuse(self, settings: Iterable[str]) -> None:
        if named := ", ".join(self._dash + setting for setting in settings):
            raise ModelError(f"{self._path} uses what fastnmt does not implement: {named}")


class Weights:
    """A model's own tensors. It remembers which were read, so that none is dropped silently."""

    def __init__(self, path: Path, arrays: Mapping[str, Any]) -> None:
        self.path, self._arrays = path, arrays
        self._unused = set(arrays)

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def __getitem__(self, name: str) -> Tensor:
        if name not in self:
            raise ModelError(f"{self.path} has no weight named {name}")
        self._unused.discard(name)
        weight = torch.as_tensor(self._arrays[name]).detach()
        if not weight.is_floating_point():
            raise ModelError(
                f"{self.path}: {name} is {weight.dtype}; convert the unquantised model"
            )
        if not weight.isfinite().all():
            raise ModelError(f"{self.path}: {name} holds NaN or infinity")
        return weight.float()

    def check_all_used(self) -> None:
        if self._unused:
            names = ", ".join(sorted(map(str, self._unused)))
            raise ModelError(f"{self.path} has weights that fastnmt does not implement: {names}")


@contextmanager
def rearranging(weights: Weights) -> Iterator[None]:
    """Blames the file for tensors of the wrong shape, or for any that were left over."""
    try:
        yield
    except ModelError:
        raise
    except (RuntimeError, ValueError, IndexError, TypeError) as error:
        raise ModelError(f"{weights.path}: its weights do not fit its options: {error}") from None
    weights.check_all_used()


def assemble(config: ModelConfig, state: State) -> Seq2Seq:
    """A bias that `state` lacks is zero. Nothing is allocated for a shape that does not fit."""
    with torch.device("meta"):
        model = Seq2Seq(config)
    for name, parameter in model.named_parameters():
        is_zero = name not in state and name.endswith(("bias", "constant"))
        value = torch.zeros(parameter.shape) if is_zero else state[name]
        if value.shape != parameter.shape:
            raise ValueError(f"{name} would be {list(value.shape)}, not {list(parameter.shape)}")
        torch.utils.swap_tensors(parameter, nn.Parameter(value.contiguous()))  # type: ignore[no-untyped-call]
    assert state.keys() <= model.state_dict().keys(), state.keys() - model.state_dict().keys()
    return model.eval()
