"""Compiles whatever the launchers launch for one GPU, without it: `compile_triton.py CAPABILITY`.

Prints a line of JSON for each kernel. It cannot share a process with the interpreter.
"""

import json
import re
import subprocess
import sys
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from fastnmt.kernels import backward, forward, gating
from fastnmt.kernels.tiles import CELLS

TYPES = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}
POINTERS = TYPES | {torch.int64: "i64", torch.bool: "u1"}


class Compiler:
    """Stands in for a kernel."""

    def __init__(self, kernel):
        self.kernel = kernel

    def __getitem__(self, grid):
        return self.compile

    def compile(self, *arguments, **given):
        constants = {key: x for key, x in given.items() if key in self.kernel.arg_names}
        options = {key: x for key, x in given.items() if key not in constants}
        signature, aligned = {}, {}
        for i, (name, x) in enumerate(zip(self.kernel.arg_names, arguments, strict=False)):
            if x is None:
                constants[name] = None
            elif isinstance(x, torch.Tensor):
                signature[name], aligned[i,] = f"*{POINTERS[x.dtype]}", [["tt.divisibility", 16]]
            else:
                signature[name] = "i32"
        signature = {name: signature.get(name, "constexpr") for name in self.kernel.arg_names}
        compiled = triton.compile(
            ASTSource(self.kernel, signature, constants, aligned),
            target=GPUTarget("cuda", int(sys.argv[1]), 32),
            options=options,
        )
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(compiled.asm["cubin"])
            file.flush()
            command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
            usage = dict(re.findall(r"(\w+):(\d+)", subprocess.check_output(command, text=True)))
        record = {"kernel": f"{self.kernel.fn.__module__}.{self.kernel.fn.__name__}"}
        record |= {"types": sorted(set(signature.values())), "shared": compiled.metadata.shared}
        print(json.dumps(record | constants | {key: int(usage[key]) for key in ("REG", "STACK")}))


def recurrence(cell, dtype, batch, size, extras):
    width = (4 if cell == "lstm" else 3) * size
    gates, weight = (
        torch.empty(1, 1, batch, width, dtype=dtype),
        torch.empty(1, width, size).to(dtype),
    )
    h, bias = torch.empty(1, batch, size), weight[..., 0] if extras else None
    layout = (torch.zeros(batch).long(), torch.zeros(1, batch).bool()) if extras else (None, None)
    c = h if cell == "lstm" else None
    out, _, _, saved = forward.forward(cell, gates, h, c, weight, bias, *layout, False, extras)
    if extras:
        backward.backward(cell, saved, weight, *layout, False, out, h, h)


for module in (forward, backward, gating):
    for name in ("forward_kernel", "backward_kernel"):
        if hasattr(module, name):
            setattr(module, name, Compiler(getattr(module, name)))

for i, cell in enumerate(CELLS):
    fp32, *halves = TYPES
    recurrence(cell, fp32, 1, 16 if cell == "lstm" else 32, True)
    recurrence(cell, halves[i % 2], 1, 64 if cell == "lstm" else 128, True)
    recurrence(cell, list(TYPES)[i], 64 if i else 1, 1000, True)
recurrence("gru", torch.float16, 1, 500, False)

for dtype, hard in zip(TYPES, [False, True, False], strict=True):
    parts, nodes = torch.empty(1, 2, 2, 1008, dtype=dtype), torch.empty(1, 2, 1000, dtype=dtype)
    parents, gates = gating.forward(parts, nodes, hard)
    gating.backward(parts, nodes, gates, parents, gates, hard)
