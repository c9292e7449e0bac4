"""Checking and timing every rival on one shape."""

import importlib
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from fastnmt import _native
from fastnmt.benchmark import machine
from fastnmt.benchmark.peak import measure_peak
from fastnmt.benchmark.problem import Array, Problem, describe_error, relative_error
from fastnmt.benchmark.rivals import ours, pytorch
from fastnmt.benchmark.rivals.custom import Custom, refuse_shared_modules
from fastnmt.benchmark.rivals.entry import Entry, gather
from fastnmt.benchmark.shapes import Shape, check_cell
from fastnmt.benchmark.timing import race, settle
from fastnmt.errors import InputError
from fastnmt.extras import install_command

Rival = Callable[[Problem, str, int], Iterator[Entry]]

RIVALS = ("frozen", "live", "torch", "onnxruntime", "openvino")
_RUNTIMES = {"onnxruntime": "onnx_runtime", "openvino": "open_vino"}
# Above rounding (under 1e-6 in fp32; 1% to 5% in the peers' int8), and below a wrong gate.
TOLERANCE = {"fp32": 1e-4, "int8": 0.1, "fp16": 1e-2, "bf16": 6e-2}
# Rounding moves a few of grConv's ReLUs across zero, which changes their gradients outright.
_GRCONV_GRADIENT_TOLERANCE = {"fp32": 1e-2, "fp16": 6e-2, "bf16": 0.2}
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
    finding: str  # The error, in words.


@dataclass(frozen=True)
class Comparison:
    shape: Shape
    multiply_adds: int
    results: dict[str, Result]
    left_out: dict[str, str] = field(default_factory=dict)  # Rivals that could not run, and why.

    def times_torch(self, name: str) -> float | None:
        torch = self.results.get(pytorch.NAME)
        return (
            torch.seconds / self.results[name].seconds if torch and name in self.results else None
        )

    def times_fastest_peer(self, name: str) -> float | None:
        peers = [result.seconds for result in self.results.values() if result.is_peer]
        return min(peers) / self.results[name].seconds if peers and name in self.results else None


def by_rival(comparisons: Sequence[Comparison]) -> dict[str, list[Result]]:
    """A peer's int8 mode, or a rival that was left out, may be missing from some shapes."""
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

    on_gpu = False
    precisions: Sequence[str] = ("fp32", "int8")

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
        if precision not in self.precisions:
            expected = " or ".join(map(repr, self.precisions))
            where = "on a GPU" if self.on_gpu else "on the CPU"
            raise InputError(f"precision is {precision!r}; expected {expected} {where}")
        _check(cell, precision, backward, threads, rounds)
        self.cell, self.precision, self.backward, self.rounds = cell, precision, backward, rounds
        self.threads = self._thread_counts(threads)
        self.missing: list[str] = []  # Packages that would have brought a peer.
        self._peers = {pytorch.NAME}
        self._rivals = [rival for key in self._choose(only) if (rival := self._find(key))]
        self.customs = [Custom(target) for target in against]
        if len({custom.name for custom in self.customs}) < len(against):
            raise InputError("--against has the same file name and function twice")
        self._rivals += [custom.entries for custom in self.customs]
        if not self._rivals:
            raise InputError(f"this needs {', '.join(self.missing)}: {install_command('bench')}")
        self.peaks = self._measure_peaks()  # Multiply-adds a second, by precision.

    def headline(self) -> str:
        return machine.headline()

    def machine(self) -> dict[str, Any]:
        return machine.describe()

    def _thread_counts(self, threads: Sequence[int]) -> list[int]:
        cores = _native.usable_cores()
        powers = (2**n for n in range(cores.bit_length()))
        return sorted(set(threads or [*powers, cores]))

    def _measure_peaks(self) -> dict[str, float]:
        settle()
        threads = min(self.threads[-1], _native.usable_cores())
        modes = dict.fromkeys(["fp32", self.precision])
        return {mode: measure_peak(mode, threads) for mode in modes}

    def _able(self) -> Sequence[str]:
        return ("live", "torch") if self.backward or self.cell == "grconv" else RIVALS

    def _choose(self, only: Sequence[str]) -> list[str]:
        able = self._able()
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

    def entries(self, problem: Problem) -> tuple[dict[str, list[Entry]], dict[str, str]]:
        """Each rival's variants at each thread count, and why any rival has none."""
        return gather(
            rival(problem, self.precision, threads)
            for rival in self._rivals
            for threads in self.threads
        )

    def compare(self, shape: Shape) -> Comparison:
        problem = Problem(shape, self.backward, self.precision if self.on_gpu else "")
        exact = pytorch.exact(problem)
        groups, left_out = self.entries(problem)
        refuse_shared_modules(self.customs)
        if not groups:
            reasons = "".join(f"; {name}: {reason}" for name, reason in left_out.items())
            raise InputError(f"no chosen rival runs the shape {shape}{reasons}")
        kinked = shape.cell == "grconv" and self.backward
        tolerances = _GRCONV_GRADIENT_TOLERANCE if kinked else TOLERANCE
        # A slow spell at the start would otherwise flatter every share.
        self.peaks = {key: max(x, self.peaks[key]) for key, x in self._measure_peaks().items()}
        at_peak = {mode: problem.multiply_adds / peak for mode, peak in self.peaks.items()}
        results = judge(groups, exact, self.rounds, self._peers, tolerances, at_peak)
        return Comparison(shape, problem.multiply_adds, results, left_out)


def judge(
    groups: dict[str, list[Entry]],
    exact: Mapping[str, Array],
    rounds: int,
    peers: Collection[str],
    tolerances: Mapping[str, float],
    seconds_at_peak: Mapping[str, float],
) -> dict[str, Result]:
    """Check every entry, and time each rival's best. The last two arguments are by precision."""

    def check(entry: Entry) -> tuple[float, str, bool, str]:
        results = entry.results()
        error, part = relative_error(results, exact)
        finding = f"its {part} {describe_error(results[part], exact[part], error)}"
        return error, part, error <= tolerances[entry.precision], finding

    checks = {name: max(map(check, group)) for name, group in groups.items()}
    return {
        name: Result(
            name,
            best.rival in peers,
            best.threads,
            best.variant,
            best.watch.median,
            best.watch.spread,
            seconds_at_peak[best.precision] / best.watch.median,
            *checks[name],
        )
        for name, best in fastest(groups, rounds).items()
    }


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
    if precision == "int8" and (backward or cell == "grconv"):
        raise InputError("int8 is for frozen GRU and LSTM layers, which have no backward")
    for count in threads:
        if not 1 <= count <= 256:
            raise InputError(f"threads is {count}; it must be from 1 to 256")
    if rounds < 1:
        raise InputError(f"rounds is {rounds}; it must be at least 1")
