"""Preparing for torch.compile without importing it, which takes as long again as torch does."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import torch

_NAME = "torch._dynamo"


class _Watcher:
    """An import hook that runs `actions` as soon as Dynamo has loaded."""

    def __init__(self) -> None:
        self.actions: list[Callable[[], object]] = []

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _NAME:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (one.find_spec(name, path, target) for one in later if hasattr(one, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            loader: Any = spec.loader
            load = loader.exec_module

            def load_and_act(module: ModuleType) -> None:
                load(module)
                if module.__name__ == _NAME:  # A loader may serve other modules too.
                    while self.actions:
                        self.actions.pop()()

            loader.exec_module = load_and_act
        return spec


_watcher = _Watcher()


def when_imported(action: Callable[[], object]) -> None:
    """Call `action` once Dynamo is imported: now, or before anything is compiled."""
    if _NAME in sys.modules:
        action()
        return
    if _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)
    _watcher.actions.append(action)


def assume_constant_result[F: Callable[..., Any]](function: F) -> F:
    """As in `torch.compiler`, which marks the function in place."""
    when_imported(lambda: torch.compiler.assume_constant_result(function))  # type: ignore[no-untyped-call]
    return function


def disable(owner: type, method: str) -> None:
    """Keep a method out of compiled graphs."""
    when_imported(lambda: setattr(owner, method, torch.compiler.disable(vars(owner)[method])))  # type: ignore[no-untyped-call]
