"""Checking and timing every rival on one shape."""

import importlib
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec

from fastnmt import _native
from fastnmt.benchmark.peak import measure_peak
from fastnmt.benchmark.problem import Problem, relative_error
from fastnmt.benchmark.rivals import ours, pytorch
from fastnmt.benchmark.rivals.custom import Custom
from fastnmt.benchmark.rivals.entry import Entry
from fastnmt.benchmark.shapes import Shape, check_cell
from fastnmt.benchmark.timing import race, settle
from fastnmt.errors import InputError

Rival = Callable[[Problem, str, int], Iterator[Entry]]

RIVALS = ("frozen", "live", "torch", "onnxruntime", "openvino")
_RUNTIMES = {"onnxruntime": "onnx_runtime", "openvino": "open_vino"}
# Above rounding (under 1e-6 in fp32; 1% to 5% in the peers' int8), and below a wrong gate.
_TOLERANCE = {"fp32": 1e-4, "int8": 0.1}
# Rounding moves a few of grConv's ReLUs across zero, which changes their gradients outright.
_GRCONV_GRADIENT_TOLERANCE = 1e-2
# After each heat: how many times slower than its rival's best an entry may be, and how many stay.
# The first is wide, since one disturbed turn can hide all that a second thread gains.
_HEATS = ((2.5, 4), (1.25, 2))


@dataclass(frozen=True)
class Result:
    """A rival at its best."""

    name: str
    is_peer: bool  # Neither fastnmt nor the user's kernel.
    threads: int
    variant: str
    seconds: float  # The median.
    spread: float
    share_of_peak: float
    error: float  # The worst of its variants, in the tensor named `error_in`.
    error_in: str
    agrees: bool


@dataclass(frozen=True)
class Comparison:
    shape: Shape
    multiply_adds: int
    results: dict[str, Result]

    def times_torch(self, name: str) -> float | None:
        torch = self.results.get(pytorch.NAME)
        return (
            torch.seconds / self.results[name].seconds if torch and name in self.results else None
        )

    def times_fastest_peer(self, name: str) -> float | None:
        peers = [result.seconds for result in self.results.values() if result.is_peer]
        return min(peers) / self.results[name].seconds if peers and name in self.results else None


def by_rival(comparisons: Sequence[Comparison]) -> dict[str, list[Result]]:
    """A peer's int8 mode may be missing from some shapes."""
    results = defaultdict(list)
    for comparison in sorted(comparisons, key=lambda c: -len(c.results)):
        for name, result in comparison.results.items():
            results[name].append(result)
    return dict(results)


def geometric_mean(ratios: Sequence[float | None]) -> float | None:
    known = [ratio for ratio in ratios if ratio is not None]
    return statistics.geometric_mean(known) if known else None


class Contest:
    """The rivals for one cell and mode.

    Args:
        threads: the counts to try; by default 1, 2, 4, ... and all usable cores.
        only: some of RIVALS; by default all that have this mode.
        against: the user's kernels, each as `file.py:function`.
        rounds: the turns that each rival takes.
    """

    def __init__(
        self,
        cell: str,
        precision: str = "fp32",
        backward: bool = False,
        threads: Sequence[int] = (),
        only: Sequence[str] = (),
        against: Sequence[str] = (),
        rounds: int = 5,
    ) -> None:
        _check(cell, precision, backward, threads, rounds)
        self.cell, self.precision, self.backward, self.rounds = cell, precision, backward, rounds
        cores = _native.usable_cores()
        powers = (2**n for n in range(cores.bit_length()))
        self.threads = sorted(set(threads or [*powers, cores]))
        self.missing: list[str] = []  # Packages that would have brought a peer.
        self._peers = {pytorch.NAME}
        self._rivals = [rival for key in self._choose(only) if (rival := self._find(key))]
        customs = [Custom(target) for target in against]
        if len({custom.name for custom in customs}) < len(customs):
            raise InputError("--against has the same file name and function twice")
        self._rivals += [custom.entries for custom in customs]
        if not self._rivals:
            raise InputError(f"this needs {', '.join(self.missing)}: pip install 'fastnmt[bench]'")
        self.peaks: dict[str, float] = {}  # Multiply-adds a second, by precision.
        settle()
        for mode in dict.fromkeys(["fp32", precision]):
            self.peaks[mode] = measure_peak(mode, min(self.threads[-1], cores))

    def _choose(self, only: Sequence[str]) -> list[str]:
        able = ("live", "torch") if self.backward or self.cell == "grconv" else RIVALS
        for key in only:
            if key not in able:
                raise InputError(f"--only is {key!r}; the rivals here are {', '.join(able)}")
        return [key for key in able if key in only or not only]

    def _find(self, key: str) -> Rival | None:
        if key not in _RUNTIMES:
            return {"frozen": ours.frozen, "live": ours.live, "torch": pytorch.entries}[key]
        if absent := [package for package in (key, "onnx") if not find_spec(package)]:
            self.missing += [package for package in absent if package not in self.missing]
            return None
        module = importlib.import_module(f"fastnmt.benchmark.rivals.{_RUNTIMES[key]}")
        self._peers.add(module.NAME)
        rival: Rival = module.entries
        return rival

    def entries(self, problem: Problem) -> dict[str, list[Entry]]:
        """Each rival's variants at each thread count."""
        groups = defaultdict(list)
        for rival in self._rivals:
            for threads in self.threads:
                for entry in rival(problem, self.precision, threads):
                    groups[entry.name].append(entry)
        return groups

    def compare(self, shape: Shape) -> Comparison:
        problem = Problem(shape, self.backward)
        exact = pytorch.exact(problem)
        groups = self.entries(problem)
        errors = {
            name: max(relative_error(entry.results(), exact) for entry in group)
            for name, group in groups.items()
        }
        results = {}
        for name, best in fastest(groups, self.rounds).items():
            error, error_in = errors[name]
            kinked = shape.cell == "grconv" and self.backward
            tolerance = _GRCONV_GRADIENT_TOLERANCE if kinked else _TOLERANCE[best.precision]
            results[name] = Result(
                name,
                best.rival in self._peers,
                best.threads,
                best.variant,
                best.watch.median,
                best.watch.spread,
                problem.multiply_adds / best.watch.median / self.peaks[best.precision],
                error,
                error_in,
                error <= tolerance,
            )
        return Comparison(shape, problem.multiply_adds, results)


def fastest(groups: dict[str, list[Entry]], rounds: int) -> dict[str, Entry]:
    """Heats choose each group's finalists. They are timed afresh, so luck does not carry over."""
    groups = dict(groups)
    for margin, most in _HEATS:
        contested = {name: group for name, group in groups.items() if len(group) > 1}
        for group in contested.values():
            for entry in group:
                entry.watch.take_turn()
        for name, group in contested.items():
            ranked = sorted(group, key=lambda entry: min(entry.watch.samples))[:most]
            limit = margin * min(ranked[0].watch.samples)
            groups[name] = [entry for entry in ranked if min(entry.watch.samples) <= limit]
    race([entry.watch for group in groups.values() for entry in group], rounds)
    return {name: min(group, key=lambda e: e.watch.median) for name, group in groups.items()}


def _check(cell: str, precision: str, backward: bool, threads: Sequence[int], rounds: int) -> None:
    check_cell(cell)
    if precision not in _TOLERANCE:
        raise InputError(f"precision is {precision!r}; expected 'fp32' or 'int8'")
    if precision == "int8" and (backward or cell == "grconv"):
        raise InputError("int8 is for frozen GRU and LSTM layers, which have no backward")
    for count in threads:
        if not 1 <= count <= 256:
            raise InputError(f"threads is {count}; it must be from 1 to 256")
    if rounds < 1:
        raise InputError(f"rounds is {rounds}; it must be at least 1")
