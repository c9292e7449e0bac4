"""Operands for a kernel, each with its exact value in float64."""

import numpy as np
import torch

from fastnmt import _native

EPSILON = float(np.finfo(np.float32).eps)


def random(*shape, scale=1.0):
    return (scale * torch.randn(*shape)).numpy()


def exact(array):
    return torch.from_numpy(np.asarray(array)).double()


def make_weight(outputs, inputs, precision):
    """The kernel's weight, and the matrix and bias that it stands for."""
    matrix, bias = random(outputs, inputs, scale=inputs**-0.5), random(outputs)
    if precision == "fp32":
        return _native.Weight(matrix, bias), exact(matrix), exact(bias)
    integers, scales = _native.quantize(matrix)
    stood_for = exact(integers) * exact(scales)[:, None]
    return _native.Weight(integers, bias, scales), stood_for, exact(bias)


def on_grid(rows, width, largest=3.0):
    """Inputs that int8 holds without rounding, so that int8 kernels meet the fp32 tolerance."""
    steps = torch.randint(-127, 128, (rows, width))
    steps[:, 0] = 127
    return (steps * (largest / 127) * (1 - torch.rand(rows, 1) / 2)).float().numpy()


def rounding(inputs):
    """A bound on the error of summing this many terms into a value of a few units."""
    return 16 * EPSILON * (1 + inputs**0.5)


def assert_within(actual, expected, tolerance):
    torch.testing.assert_close(exact(actual), expected, atol=tolerance, rtol=0)


def assert_rms_within(actual, expected, share):
    assert (exact(actual) - expected).norm() <= share * expected.norm()
