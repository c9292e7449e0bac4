"""Trains one small model twice, with and without `fastnmt.accelerate`, and compares the two.

The task is to take the noise off a sine wave of unknown pitch.
"""

import copy
import sys
import time

import torch
from torch import Tensor, nn

import fastnmt


class Denoiser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.rnn = nn.GRU(1, 48, num_layers=2, dropout=0.1, batch_first=True)
        self.head = nn.Linear(48, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.rnn(x)[0])


def train(model: nn.Module, updates: int) -> tuple[list[float], float]:
    """Each update's loss, and the seconds that they took."""
    torch.manual_seed(0)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    losses, start = [], time.perf_counter()
    for _ in range(updates):
        pitch, phase = torch.rand(2, 8, 1, 1)
        clean = torch.sin((0.05 + 0.2 * pitch) * torch.arange(200.0)[:, None] + 6.28 * phase)
        loss = nn.functional.mse_loss(model(clean + 0.5 * torch.randn_like(clean)), clean)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses, time.perf_counter() - start


def main(updates: int = 200) -> None:
    torch.manual_seed(0)
    model = Denoiser()
    fused = fastnmt.accelerate(copy.deepcopy(model))
    (theirs, their_time), (ours, our_time) = train(model, updates), train(fused, updates)

    print("update    torch  fastnmt")
    for i in range(0, updates, max(1, updates // 10)):
        print(f"{i + 1:6} {theirs[i]:8.5f} {ours[i]:8.5f}")
    gap = max(abs(a - b) for a, b in zip(theirs, ours, strict=True))
    print(f"largest difference in loss: {gap:.1e}")
    print(f"torch {their_time:.2f} s, fastnmt {our_time:.2f} s: {their_time / our_time:.1f}x")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
