"""Model files that no exporter writes, with valid checksums."""

import json
import zlib

import numpy as np

from fastnmt import _native
from fastnmt.export.model_file import ModelFile


def op(kind, output, weights=None, attributes=None, **inputs):
    arguments = {"inputs": inputs, "weights": weights or {}, "attributes": attributes or {}}
    return {"op": kind, "output": output, **arguments}


def linear(output, x, weight):
    return op("linear", output, {"weight": weight}, {"activation": "none"}, x=x)


def least_model(encode=(), step=(), **shapes):
    """It embeds `source` as `s` and `token` as `t`, 4 wide. `shapes` adds tensors of zeros."""
    table = {"table": "table"}, {"width": 1}
    program = {
        "encode": [op("embed", "s", *table, ids="source"), *encode],
        "step": [op("embed", "t", *table, ids="token"), *step, linear("logits", "t", "table")],
        "states": [],
        "logits": "logits",
    }
    manifest = {"program": program, "length_ratio": 3, "eos": 0, "suppressed": []}
    tensors = {
        name: np.zeros(shape, np.float32) for name, shape in (shapes | {"table": (5, 4)}).items()
    }
    return ModelFile(manifest, tensors)


def rewrite(path, change=lambda header: None, text=lambda text: text, extra=b""):
    """Change a saved file's header as JSON and then as bytes, and add to its end."""
    data = path.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header, tensors = json.loads(data[8:end]), data[end:] + extra
    at = header["checksum"]["data_offsets"][0]
    change(header)
    encoded = text(json.dumps(header).encode())
    before, after = len(encoded).to_bytes(8, "little") + encoded + tensors[:at], tensors[at + 4 :]
    path.write_bytes(before + zlib.crc32(before + after).to_bytes(4, "little") + after)


def load(path, **options):
    return _native.Engine(_native.ModelReader(str(path)), **options)
