import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from fastnmt.ops import functional as ops
from tests.kernels.reference import (
    assert_rms_within,
    assert_within,
    exact,
    make_weight,
    on_grid,
    random,
    rounding,
)

# Rounding a row to 8 bits moves each number by at most 0.4% of the row's largest.
INT8_SHARE = 0.01


@pytest.mark.parametrize(("rows", "size"), [(1, 1), (3, 4), (5, 17), (140, 33), (5, 500)])
@pytest.mark.parametrize("reset_after", [True, False])
def test_step_equals_reference(kernels, precision, rows, size, reset_after):
    weight, matrix, bias = make_weight(3 * size, size, precision)
    gates, state = random(rows, 3 * size), on_grid(rows, size, largest=1)
    actual = kernels.gru_cell(gates, state, weight, reset_after)
    expected = ops.gru_cell(exact(gates), exact(state), matrix, bias, reset_after=reset_after)
    if precision == "int8" and not reset_after:  # The reset takes the state off the grid.
        assert_rms_within(actual, expected, INT8_SHARE)
    else:
        assert_within(actual, expected, rounding(size))


@pytest.mark.parametrize("reset_after", [True, False])
@pytest.mark.parametrize("reverse", [False, True])
def test_sequences_equal_reference(kernels, precision, reset_after, reverse):
    lengths, size = [7, 1, 30, 2], 45
    weight, matrix, bias = make_weight(3 * size, size, precision)
    gates = random(sum(lengths), 3 * size)
    actual = kernels.gru(gates, lengths, weight, reset_after, reverse)
    padded = pad_sequence(exact(gates).split(lengths), batch_first=True)
    states = ops.gru(
        padded, torch.tensor(lengths), matrix, bias, reset_after=reset_after, reverse=reverse
    )
    expected = torch.cat([row[:length] for row, length in zip(states, lengths, strict=True)])
    if precision == "int8":
        assert_rms_within(actual, expected, INT8_SHARE)
    else:
        assert_within(actual, expected, rounding(size))


def test_reference_with_the_reset_after_is_torch():
    cell = torch.nn.GRUCell(3, 5).double()
    x, state = exact(random(4, 3)), exact(random(4, 5))
    gates = x @ cell.weight_ih.T + cell.bias_ih
    ours = ops.gru_cell(gates, state, cell.weight_hh, cell.bias_hh, reset_after=True)
    torch.testing.assert_close(ours, cell(x, state))


def test_reference_with_the_reset_before_is_cho():
    (x_r, x_z, x_n, h), (u_r, u_z, u_n) = exact(random(4, 2)), exact(random(3, 2, 2))
    r, z = (x_r + u_r @ h).sigmoid(), (x_z + u_z @ h).sigmoid()
    expected = z * h + (1 - z) * (x_n + u_n @ (r * h)).tanh()
    arguments = torch.cat([x_r, x_z, x_n]), h, torch.cat([u_r, u_z, u_n])
    torch.testing.assert_close(ops.gru_cell(*arguments, reset_after=False), expected)
    assert not torch.allclose(ops.gru_cell(*arguments, reset_after=True), expected)
