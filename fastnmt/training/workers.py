"""The processes that train together (one, or several under torchrun) and their devices."""

import ctypes
import json
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import cast

import torch
import torch.distributed as dist

from fastnmt import _native
from fastnmt.errors import InputError

# The others wait while the first prepares a large corpus. A dead process is noticed at once.
_LONGEST_WAIT = timedelta(hours=24)
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # From glibc's malloc.h.


def tune_process(threads: int | None = None) -> None:
    """Set this whole process up for training, for good. Call it before torch computes anything."""
    torch.set_flush_denormal(True)  # torch's threads inherit it when they start.
    cores = _native.usable_cores()
    share = max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    torch.set_num_threads(min(threads or share, cores))
    if platform.libc_ver()[0] == "glibc":
        # By default large tensors go back to the system, and page-fault again at every update.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


@dataclass(frozen=True)
class Workers:
    device: torch.device
    rank: int = 0
    count: int = 1

    @property
    def is_first(self) -> bool:
        """The first process alone validates, reports and writes."""
        return self.rank == 0

    def total(self, values: torch.Tensor) -> list[float]:
        if self.count > 1:
            dist.all_reduce(values)
        return values.tolist()

    def from_first[T](self, work: Callable[[], T]) -> T:
        """Run `work` in the first process. All get its JSON result, or its complaint."""
        if self.count == 1:
            return work()
        if not self.is_first:
            failed, answer = json.loads(self._broadcast(b""))
            if failed:
                raise InputError(answer)
            return cast(T, answer)
        try:
            result = work()
        except (InputError, OSError) as error:
            self._broadcast(json.dumps([True, f"the first process failed: {error}"]).encode())
            raise
        self._broadcast(json.dumps([False, result]).encode())
        return result

    def _broadcast(self, data: bytes) -> bytes:
        size = torch.tensor(len(data))
        dist.broadcast(size, 0)
        buffer = bytearray(data or int(size))
        dist.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), 0)
        return bytes(buffer)


@contextmanager
def joined(device: str) -> Iterator[Workers]:
    """Join the processes that torchrun started, if it did."""
    chosen = choose_device(device)
    is_ours = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized()
    if is_ours:
        backend = "cpu:gloo,cuda:nccl" if chosen.type == "cuda" else "gloo"
        dist.init_process_group(backend, timeout=_LONGEST_WAIT)
    try:
        if dist.is_available() and dist.is_initialized():
            yield Workers(chosen, dist.get_rank(), dist.get_world_size())
        else:
            yield Workers(chosen)
    finally:
        if is_ours:
            dist.destroy_process_group()


def choose_device(name: str) -> torch.device:
    kind, colon, number = name.partition(":")
    if name == "cpu":
        return torch.device(name)
    if kind != "cuda" or (colon and not number.isdecimal()):
        raise InputError(f"device is {name!r}; it must be cpu, cuda or cuda:N")
    index = int(number or os.environ.get("LOCAL_RANK", "0"))
    if index >= (found := torch.cuda.device_count()):
        why = f"PyTorch finds {found} GPUs" if torch.version.cuda else "this PyTorch has no CUDA"
        raise InputError(f"cannot use cuda:{index}: {why}")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)
