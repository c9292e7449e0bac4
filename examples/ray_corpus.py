"""Translates a sharded corpus with Ray Data: each UTF-8 file of one folder, to its name in another.

    pip install 'ray[data]'
    python examples/ray_corpus.py shards translated [MODEL]

On a cluster, every machine must see both folders and the model. A shard is written whole or not at
all, and those that are there are skipped, so an interrupted run can be started again.
"""

import sys
from pathlib import Path
from typing import Any

import ray

import fastnmt


def translate_shard(shard: dict[str, Any], translator: fastnmt.Translator) -> dict[str, Any]:
    source, target = Path(shard["source"]), Path(shard["target"])
    try:
        # Bytes, since text mode would also end a line at a lone CR, and misalign the corpus.
        translated = translator.translate_text(source.read_bytes().decode())
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None
    partial = target.with_name(f".{target.name}.partial")
    partial.write_bytes(translated.encode())
    partial.replace(target)
    return {"name": source.name}


def main(shards: str, output: str, model: str | None = None) -> None:
    translator = fastnmt.Translator(model, threads=1)  # Ray gives each task one core.
    folder = Path(output).resolve()
    if folder == Path(shards).resolve():
        sys.exit("the output needs a folder of its own")
    folder.mkdir(parents=True, exist_ok=True)
    waiting = [
        {"source": str(path), "target": str(folder / path.name)}
        for path in sorted(Path(shards).resolve().iterdir())
        if path.is_file() and not path.name.startswith(".") and not (folder / path.name).exists()
    ]
    if waiting:
        dataset = ray.data.from_items(waiting, override_num_blocks=len(waiting))
        for done in dataset.map(translate_shard, fn_args=[translator]).iter_rows():
            print(done["name"])


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(*sys.argv[1:])
