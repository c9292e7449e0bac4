"""The model file's contents, and writing them. The engine is the reader; see docs/model-file.md."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from fastnmt.atomic import replacing

FORMAT_VERSION = 1


@dataclass
class ModelFile:
    manifest: dict[str, Any]
    tensors: dict[str, NDArray[Any]]

    def save(self, path: Path) -> None:
        data = safetensors.numpy.save(
            {**self.tensors, "checksum": np.zeros(4, np.uint8)},
            metadata={"fastnmt": json.dumps({**self.manifest, "format_version": FORMAT_VERSION})},
        )
        header_end = 8 + int.from_bytes(data[:8], "little")
        at = header_end + json.loads(data[8:header_end])["checksum"]["data_offsets"][0]
        before, after = memoryview(data)[:at], memoryview(data)[at + 4 :]
        checksum = zlib.crc32(after, zlib.crc32(before))
        with replacing(path) as file:
            file.writelines([before, checksum.to_bytes(4, "little"), after])
