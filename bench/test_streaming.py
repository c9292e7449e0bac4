"""Streaming networks on one thread, beside the fastest way to stream with ONNX Runtime."""

import resource
import time
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import fastnmt
from bench import onnx_streams
from fastnmt.benchmark.problem import Problem
from fastnmt.benchmark.rivals import ours
from fastnmt.benchmark.shapes import Shape
from fastnmt.benchmark.timing import Stopwatch, no_collection, race

ROUNDS = 5
STEPS, BURSTS_IN_A_TURN, BURST, WARM_UP = 50_000, 20, 40, 5

precisions = pytest.mark.parametrize("precision", ["fp32", "int8"])
sizes = pytest.mark.parametrize("sizes", [(256, 256), (1, 32)], ids="GRU{}".format)


def our_step(network, x):
    """The step from a zero state, and what gives its latest output."""
    y = state = None

    def step():
        nonlocal y, state
        y, state = network(x, state)

    return step, lambda: y


def third_output(start):
    step, output = start()
    for _ in range(3):
        step()
    return output().ravel()


def contest(path, shape, precision, bins=0):
    """Our step and ONNX Runtime's by name, all checked. `bins` puts a Linear at each end."""
    problem = Problem(shape)
    modules, x, around = [ours.build(problem)], problem.x, None
    if bins:
        torch.manual_seed(0)
        around = nn.Linear(bins, shape.input), nn.Linear(shape.hidden, bins)
        modules = [around[0], nn.ReLU(), *modules, around[1], nn.Sigmoid()]
        x = torch.randn(shape.time, shape.batch, bins).numpy()
    fastnmt.save_layers(modules, path)
    exact = third_output(partial(our_step, fastnmt.load_layers(path), x))
    fastnmt.save_layers(modules, path, precision)
    starts = {"ours": partial(our_step, fastnmt.load_layers(path), x)}
    starts.update(onnx_streams.steps(problem, precision, x, around))
    for name, start in starts.items():
        error = np.sqrt(np.square(third_output(start) - exact).sum() / np.square(exact).sum())
        assert error < (0.02 if precision == "int8" else 1e-5), name
    steps = {name: start() for name, start in starts.items()}
    return steps.pop("ours"), steps


def medians(steps, rounds=ROUNDS):
    """By the thread's own clock, since all work on the calling thread."""
    watches = [Stopwatch(step, device_clock=time.thread_time) for step, _ in steps]
    race(watches, rounds)
    return [1e6 * watch.median for watch in watches]


def preemptions():
    return resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw


def burst(step):
    """Each call's microseconds, with the clock's own in them. None if it lost its core."""
    clock, stamps, before = time.perf_counter_ns, [0] * (WARM_UP + BURST + 1), preemptions()
    for i in range(len(stamps)):
        step()
        stamps[i] = clock()
    return np.diff(stamps[WARM_UP:]) / 1000 if preemptions() == before else None


def latencies(steps):
    """The rivals take turns. On a busy machine, every tail would be the scheduler's time slice."""
    samples = [[] for _ in steps]
    with no_collection():
        while min(map(len, samples)) * BURST < STEPS:
            for (step, _), own in zip(steps, samples, strict=True):
                own += [x for _ in range(BURSTS_IN_A_TURN) if (x := burst(step)) is not None]
    return [np.concatenate(own) for own in samples]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "network.safetensors"


@sizes
@precisions
def test_step(figure, once, path, sizes, precision):
    step, peers = contest(path, Shape("gru", 1, 1, *sizes), precision)
    peers = {name: peer for name, peer in peers.items() if "IO binding" in name}
    samples = once(partial(latencies, [step, *peers.values()]))
    own, *theirs = (np.percentile(each, [50, 99.9]) for each in samples)
    best = np.min(theirs, axis=0)
    for name, (median, tail) in {"fastnmt": own, "ONNX Runtime": best}.items():
        figure(f"{name}: median µs", median)
        figure(f"{name}: 99.9th percentile, µs", tail)
    median, tail = best / own
    figure("Times it, at the median", median, least=4 if precision == "int8" else 2)
    figure("Times it, at the 99.9th percentile", tail, least=1)
    figure("Times its fp32 GRU operator, at the median", theirs[0][0] / own[0])
    figure("fastnmt: GB/s of weights", path.stat().st_size / own[0] / 1000)


@precisions
@pytest.mark.parametrize(
    ("cell", "inputs", "units", "bins"),
    [("gru", 128, 128, 257), ("lstm", 256, 256, 0), ("lstm", 1, 40, 0), ("gru", 8, 8, 0)],
    ids=["Linear-GRU(128, 128)-Linear", "LSTM(256, 256)", "LSTM(1, 40)", "GRU(8, 8)"],
)
def test_other_shapes(figure, once, path, cell, inputs, units, bins, precision):
    def measure(streams, frames):
        step, peers = contest(path, Shape(cell, streams, frames, inputs, units), precision, bins)
        _, best = min(zip(medians(peers.values(), 1), peers, strict=True))
        own, theirs = medians([step, peers[best]])
        figure(f"Times ONNX Runtime at {streams} × {frames}", theirs / own, least=1)

    once(lambda: [measure(*size) for size in [(1, 1), (8, 1), (100, 1), (1, 500), (8, 500)]])


@precisions
def test_denormals_cost_nothing(figure, once, path, precision):
    """Near silence through a layer without biases: the state fades."""
    fastnmt.save_layers([nn.GRU(64, 64, bias=False)], path, precision)
    network, x = fastnmt.load_layers(path), torch.randn(100, 1, 64).numpy()
    fading, usual = once(partial(medians, [our_step(network, x * 1e-40), our_step(network, x)]))
    figure("Time with denormal values, over that with usual ones", fading / usual, most=1.15)
