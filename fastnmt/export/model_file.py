"""The model file's contents, in memory. docs/model-file.md describes the format."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from fastnmt import _native
from fastnmt.atomic import replacing
from fastnmt.errors import InputError, ModelError
from fastnmt.stored import ModelPath, locate, open_model

_SCALE = ".scale"


@dataclass
class ModelFile:
    manifest: dict[str, Any]
    tensors: dict[str, NDArray[Any]]

    @classmethod
    def load(cls, model: ModelPath) -> "ModelFile":
        with open_model(model) as file:
            manifest = json.loads(file.manifest)
            try:
                tensors = safetensors.numpy.load_file(locate(model))
            except safetensors.SafetensorError as error:
                raise ModelError(str(error)) from None
            for name, tensor in tensors.items():
                if not np.isfinite(tensor).all():
                    raise ModelError(f"tensor {name} holds NaN or infinity")
        del tensors["checksum"]
        return cls(manifest, tensors)

    def with_precision(self, precision: str) -> "ModelFile":
        """Convert the matrices, just as the engine does when it is asked for this precision."""
        if precision not in ("fp32", "int8"):
            raise InputError(f"precision is {precision!r}; it must be fp32 or int8")
        tensors = dict(self.tensors)
        # A network multiplies narrow matrices in fp32, so rounding them would gain nothing.
        narrow = _native.MOST_FP32_INPUTS if "network" in self.manifest else 0
        for name, tensor in self.tensors.items():
            if precision == "int8" and tensor.dtype == np.float32 and tensor.ndim == 2:
                if tensor.shape[1] > narrow:
                    tensors[name], tensors[name + _SCALE] = _native.quantize(tensor)
            elif precision == "fp32" and tensor.dtype == np.int8:
                tensors[name] = tensor * tensors.pop(name + _SCALE)[:, None]
        return ModelFile(dict(self.manifest), tensors)

    def save(self, path: Path) -> None:
        parts = self.parts()
        with replacing(path) as file:
            file.writelines(parts)

    def parts(self) -> list[bytes | memoryview]:
        """The file's bytes. Joining them would copy the weights."""
        manifest = {**self.manifest, "format_version": _native.FORMAT_VERSION}
        data = safetensors.numpy.save(
            {**self.tensors, "checksum": np.zeros(4, np.uint8)},
            metadata={"fastnmt": json.dumps(manifest)},
        )
        header_end = 8 + int.from_bytes(data[:8], "little")
        at = header_end + json.loads(data[8:header_end])["checksum"]["data_offsets"][0]
        before, after = memoryview(data)[:at], memoryview(data)[at + 4 :]
        checksum = zlib.crc32(after, zlib.crc32(before))
        return [before, checksum.to_bytes(4, "little"), after]
