"""Clipping and the update, on PyTorch's functional optimisers.

Their state is plain named tensors, as a checkpoint needs.
"""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.optim.adadelta import adadelta
from torch.optim.adam import adam

from fastnmt.training.settings import LoopSettings

_SLOTS = {"adam": ("mean", "square"), "adadelta": ("square", "delta"), "sgd": ()}


class Optimizer:
    def __init__(self, parameters: Mapping[str, Tensor], settings: LoopSettings) -> None:
        self.parameters, self.settings = dict(parameters), settings
        self.state = {
            f"{slot}/{name}": torch.zeros_like(parameter)
            for slot in _SLOTS[settings.optimizer]
            for name, parameter in parameters.items()
        }
        self.state |= {f"step/{name}": p.new_zeros(()) for name, p in parameters.items()}

    def clear_gradients(self) -> None:
        for parameter in self.parameters.values():
            parameter.grad = None

    def gradient_norm(self) -> Tensor:
        flat = (p.grad.reshape(-1) for p in self.parameters.values() if p.grad is not None)
        return torch.stack([torch.dot(gradient, gradient) for gradient in flat]).sum().sqrt()

    @torch.no_grad()
    def step(self, rate: float, norm: float) -> None:
        """Update, as if gradients of this `norm` had been clipped. They are left undefined."""
        divisor = max(1.0, norm / self.settings.clip_norm) if self.settings.clip_norm else 1.0
        for decay, is_matrix in ((self.settings.weight_decay, True), (0.0, False)):
            gradients = {
                name: p.grad
                for name, p in self.parameters.items()
                if p.grad is not None and (p.ndim > 1) == is_matrix
            }
            if gradients:
                self._step(gradients, rate, divisor, decay)

    def _step(self, named: dict[str, Tensor], rate: float, divisor: float, decay: float) -> None:
        settings = self.settings
        parameters, gradients = [self.parameters[name] for name in named], list(named.values())
        *slots, steps = (
            [self.state[f"{slot}/{name}"] for name in named]
            for slot in (*_SLOTS[settings.optimizer], "step")
        )
        if settings.optimizer == "adam":
            # One pass: the kernel's loss scale does the clipping.
            adam(
                parameters, gradients, slots[0], slots[1], [], steps,
                fused=True, grad_scale=parameters[0].new_tensor(divisor) if divisor > 1 else None,
                lr=rate, beta1=settings.beta1, beta2=settings.beta2, eps=1e-8,
                weight_decay=decay, decoupled_weight_decay=True, amsgrad=False, maximize=False,
            )  # fmt: skip
            return
        for parameter, gradient in zip(parameters, gradients, strict=True):
            if decay:
                parameter.mul_(1 - rate * decay)
            if settings.optimizer == "sgd":
                parameter.add_(gradient, alpha=-rate / divisor)
            elif divisor > 1:
                gradient.div_(divisor)
        if settings.optimizer == "adadelta":
            adadelta(
                parameters, gradients, slots[0], slots[1], steps,
                lr=rate, rho=0.95, eps=1e-6, weight_decay=0.0, maximize=False,
            )  # fmt: skip
