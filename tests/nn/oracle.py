"""A float64 loop over one row at a time, which shares no code with fastnmt."""

from copy import deepcopy

import torch
from torch.utils._pytree import tree_leaves, tree_map

from fastnmt import nn

CELLS = ["gru", "gru_reset_before", "lstm"]


def make(cell, *args, **kwargs):
    if cell == "lstm":
        return nn.LSTM(*args, **kwargs)
    return nn.GRU(*args, reset_after=cell == "gru", **kwargs)


def random_state(layer, batch):
    shape = layer.num_layers * (1 + layer.bidirectional), batch, layer.hidden_size
    return (torch.randn(shape), torch.randn(shape)) if layer.mode == "LSTM" else torch.randn(shape)


def _step(layer, x, state, w_ih, w_hh, b_ih=0, b_hh=None):
    h, *cell = state
    b_hh = torch.zeros(len(w_hh)) if b_hh is None else b_hh
    if cell:
        i, f, g, o = (w_ih @ x + b_ih + w_hh @ h + b_hh).chunk(4)
        c = f.sigmoid() * cell[0] + i.sigmoid() * g.tanh()
        return [o.sigmoid() * c.tanh(), c]
    (x_r, x_z, x_n), (h_r, h_z, h_n) = (w_ih @ x + b_ih).chunk(3), (w_hh @ h + b_hh).chunk(3)
    r, z = (x_r + h_r).sigmoid(), (x_z + h_z).sigmoid()
    reset = r * h_n if layer.reset_after else w_hh.chunk(3)[2] @ (r * h) + b_hh.chunk(3)[2]
    return [z * h + (1 - z) * (x_n + reset).tanh()]


def loop(layer, x, hx, lengths=None, resets=None):
    """Time first. Each run between resets starts from zeros, unless it meets the given state."""
    steps, batch, _ = x.shape
    directions, initial = 1 + layer.bidirectional, tree_leaves(hx)
    outputs, finals = [], []
    for row in range(batch):
        length = steps if lengths is None else int(lengths[row])
        tokens, own = list(x[:length, row]), []
        for depth in range(layer.num_layers):
            sides = []
            for index in range(depth * directions, (depth + 1) * directions):
                reverse, state, side = index % directions, [s[index, row] for s in initial], {}
                for t in range(length)[:: -1 if reverse else 1]:
                    if resets is not None and t + reverse < length and resets[t + reverse, row]:
                        state = [torch.zeros_like(s) for s in state]
                    state = _step(layer, tokens[t], state, *layer.all_weights[index])
                    side[t] = state[0]
                sides.append(side)
                own.append(torch.stack(state))
            tokens = [torch.cat([side[t] for side in sides]) for t in range(length)]
        padding = [x.new_zeros(directions * layer.hidden_size)] * (steps - length)
        outputs.append(torch.stack(tokens + padding))
        finals.append(torch.stack(own, dim=1))
    final = torch.stack(finals, dim=2)
    return torch.stack(outputs, dim=1), final[0] if len(final) == 1 else tuple(final)


def results_and_gradients(call, layer, *inputs):
    """Every result, then the gradients of the inputs and parameters under a fixed random loss."""
    dtype = next(layer.parameters()).dtype
    inputs = tree_map(lambda x: x.detach().to(dtype).requires_grad_(), inputs)
    results = [x for x in tree_leaves(call(layer, *inputs)) if x.is_floating_point()]
    generator = torch.Generator().manual_seed(1)
    loss = sum((x * torch.randn(x.shape, generator=generator)).sum() for x in results)
    wanted = [*tree_leaves(inputs), *layer.parameters()]
    return [*results, *torch.autograd.grad(loss, wanted, materialize_grads=True)]


def assert_near(ours, expected, tolerance=1e-5):
    """Within `tolerance` of each tensor's largest value, or of 1."""
    for a, b in zip(tree_leaves(ours), tree_leaves(expected), strict=True):
        scale = max(1.0, float(b.detach().abs().max())) if b.numel() else 1.0
        torch.testing.assert_close(a.double(), b.double(), rtol=0, atol=tolerance * scale)


def assert_equals_loop(layer, x, hx, **extras):
    ours = results_and_gradients(lambda m, *args: m(*args, **extras), layer, x, hx)
    exact = results_and_gradients(
        lambda *args: loop(*args, **extras), deepcopy(layer).double(), x, hx
    )
    assert_near(ours, exact)
    with torch.no_grad():
        for module in (layer, layer.freeze()):
            results = tree_leaves(module(x, hx, **extras))
            assert_near(results, exact[: len(results)])


def torch_twin(layer):
    """torch's own layer with the same settings and weights, in float64."""
    twin = deepcopy(layer).double()
    twin.__class__ = type(layer).__bases__[-1]
    assert type(twin).__module__.startswith("torch.")
    return twin


def assert_equals_torch(layer, *inputs, call=lambda module, *args: module(*args), tolerance=1e-5):
    ours = results_and_gradients(call, layer, *inputs)
    assert_near(ours, results_and_gradients(call, torch_twin(layer), *inputs), tolerance)
