"""Every preset, and every choice in ModelConfig at least once."""

import torch

from fastnmt.ops.functional import pad
from tests.support import LAPTOP_PRESETS, random_sources, source_width, tiny_model

_LSTM = {"encoder_cell": "lstm", "decoder_cell": "lstm"}
_DEEP = {"encoder_layers": 3, "decoder_layers": 3}
_TRANSITIONS = {"encoder_transitions": 1, "decoder_transitions": 2, "upper_transitions": 1}
_CHANGES = {
    "cgru-untied": {"tie_source": False, "tie_output": False},
    "cgru-norm": {"layer_norm": True, **_TRANSITIONS},
    "cgru-norm-lstm": {"layer_norm": True, **_LSTM},
    "cgru-alternating": {"directions": "alternating", "encoder_residual": "upper", **_DEEP},
    "cgru-first": {"directions": "first", "encoder_residual": "dense", **_DEEP},
    "cgru-transitions": {"decoder_residual": "upper", **_DEEP, **_TRANSITIONS, **_LSTM},
    "grconv-hard": {"hard_gates": True},
    "luong-dot": {"attention": "dot", "feeding": "none"},
    "luong-concat": {"attention": "concat", "window": "local_m", "window_reach": 2},
    "luong-location": {"attention": "location"},
    "luong-predicted": {"window": "local_p", "window_reach": 3},
    "luong-both": {"directions": "both", "reverse_source": False, "read_eos": False},
    "luong-bridge": {"start": "bridge", "encoder_layers": 3, "decoder_layers": 2},
    "britz-plain": {"encoder_residual": "plain", "decoder_residual": "plain", **_DEEP},
    "britz-dense": {"encoder_residual": "dense", "decoder_residual": "dense", **_DEEP},
    "britz-tanh": {"decoder_cell": "tanh", "encoder_cell": "tanh", "attention": "additive"},
    "britz-norm": {"decoder_cell": "tanh", "layer_norm": True, "readout": "linear"},
    "britz-state": {"attention": "none", "feeding": "none", "start": "summary"},
    "britz-input": {"attention": "summary"},
    "belinkov-target": {"target_input": "characters", "attention": "summary"},
}
VARIANTS = {name: (name, {}) for name in LAPTOP_PRESETS} | {
    name: (name.partition("-")[0], changes) for name, changes in _CHANGES.items()
}


def variant(name, **more):
    preset, changes = VARIANTS[name]
    return tiny_model(preset, **changes | more)


def sources_for(model, lengths):
    return random_sources([n * source_width(model) for n in lengths])


def batch_for(model, lengths=(5, 1, 9, 9), target_lengths=(3, 6, 1, 6)):
    targets = random_sources(target_lengths, seed=1)
    return pad(sources_for(model, lengths)), torch.tensor(lengths), pad(targets)
