"""Chains of modules, and what PyTorch makes of them in float64."""

from copy import deepcopy

import numpy as np
import torch
from torch import nn

import fastnmt


def randomize(modules):
    """Wider than torch's own initialisation, which leaves a LayerNorm without effect."""
    for parameter in nn.ModuleList(modules).parameters():
        if parameter.ndim == 1:
            nn.init.uniform_(parameter, -1, 1)
    return modules


def frames(count, streams, inputs, seed=0):
    return np.random.default_rng(seed).standard_normal((count, streams, inputs), np.float32)


def exactly(modules, x):
    """The output, and the final states side by side."""
    x, states = torch.from_numpy(x).double(), [torch.zeros(x.shape[1], 0)]
    with torch.no_grad():
        for module in deepcopy(nn.ModuleList(modules)).double().eval():
            if isinstance(module, nn.RNNCellBase):
                state, outputs = None, []
                for frame in x:
                    state = module(frame, state)
                    outputs.append(state[0] if isinstance(state, tuple) else state)
                x = torch.stack(outputs)
                states += state if isinstance(state, tuple) else [state]
            elif isinstance(module, nn.RNNBase):
                x, state = module(x)
                states += list(torch.cat(state, 2) if isinstance(state, tuple) else state)
            else:
                x = module(x)
    return x.numpy(), torch.cat(states, 1).numpy()


def stored(modules, folder, precision="fp32", isa=""):
    path = folder / "network.safetensors"
    fastnmt.save_layers(modules, path, precision)
    return fastnmt.Network(path.read_bytes(), isa) if isa else fastnmt.load_layers(path)
