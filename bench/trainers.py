"""Each toolkit's trainer on given batches: `python -m bench.trainers JOB.json`.

A job has a process to itself, so that its memory is its own. It writes the seconds that the
batches after the warm-up took, and the most memory that it had used by then, to `result.json`.
"""

import json
import re
import sys
import time
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch


def peak_megabytes():
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def timed(batches, job, result):
    """The batches, for a trainer that asks for the next when it has finished with the last."""
    yield from batches[: job.warm_up]
    start = time.perf_counter()
    yield from batches[job.warm_up :]
    result.update(seconds=time.perf_counter() - start, megabytes=peak_megabytes())


def encode(job, out_type):
    """Each batch as its sources and its targets, without EOS."""
    import sentencepiece

    processor = sentencepiece.SentencePieceProcessor(model_file=job.subwords)
    return [
        [processor.encode(list(side), out_type=out_type) for side in zip(*batch, strict=True)]
        for batch in job.batches
    ]


def our_updates(config, settings, smoothing, threads):
    """A new model, and what makes an update from sources and targets, with their EOS."""
    import torch

    from fastnmt.models import Seq2Seq
    from fastnmt.ops.functional import pad
    from fastnmt.training.settings import LoopSettings
    from fastnmt.training.task import Batch
    from fastnmt.training.update import Updater
    from fastnmt.training.workers import Workers, tune_process

    tune_process(threads)
    torch.manual_seed(1)
    model, settings, numbers = Seq2Seq(config).train(), LoopSettings(**settings), count()
    task = SimpleNamespace(
        model=model, loss=lambda content, bf16: model.loss(*content, smoothing, bf16)
    )
    updater = Updater(task, settings, Workers(torch.device("cpu")))

    def update(sources, targets):
        content = pad(sources), torch.tensor(list(map(len, sources))), pad(targets)
        batch = Batch(content, len(targets), sum(map(len, targets)), 0.0, None)
        updater.update(next(numbers), [batch], settings.learning_rate)

    return model, update


def run_fastnmt(job, folder):
    from fastnmt.models import ModelConfig

    model, update = our_updates(ModelConfig(**job.config), job.settings, job.smoothing, job.threads)
    batches = [[[[*ids, 0] for ids in side] for side in sides] for sides in encode(job, int)]
    result = {"parameters": sum(p.numel() for p in model.parameters())}
    for batch in timed(batches, job, result):
        update(*batch)
    return result


def run_opennmt(job, folder):
    """`onmt_train`, with its reading and tokenizing done beforehand, as ours is."""
    import torch

    from tests import opennmt

    torch.set_num_threads(job.threads)
    result = {}

    def given_batches(options, transforms, vocabs, task, **_):
        if task != onmt.constants.CorpusTask.TRAIN:
            return None
        text, batches = onmt.inputters.text_utils, []
        for sides in encode(job, str):
            examples = [
                {"src": {"src": " ".join(source)}, "tgt": {"tgt": " ".join(target)}}
                for source, target in sorted(zip(*sides, strict=True), key=lambda p: -len(p[0]))
            ]
            origin = {"cid": "", "cid_line_number": 0}
            numbered = [(text.numericalize(vocabs, e | origin), i) for i, e in enumerate(examples)]
            batches.append((text.tensorify(vocabs, numbered, "cpu"), 0))
        return timed(batches, job, result)

    lists = [opennmt.list_pieces(job.subwords)] * 2
    with (
        opennmt.running() as onmt,
        patch.object(onmt.train_single, "build_dynamic_dataset_iter", given_batches),
    ):
        # With steps to spare it asks for one more batch, which stops the clock.
        opennmt.train(folder, job.batches[0], lists, len(job.batches) + 1, job.options)
    with opennmt.running():
        saved = torch.load(folder / f"model_step_{len(job.batches)}.pt")
    weights = [*saved["model"].values(), *saved["generator"].values()]
    return result | {"parameters": sum(weight.numel() for weight in weights)}


def run_marian(job, folder):
    """Marian reads the batches in order, and logs the time of each."""
    import numpy as np
    import pymarian

    pairs = [pair for batch in job.batches for pair in batch]
    for name, lines in zip(("source", "target"), zip(*pairs, strict=True), strict=True):
        (folder / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    pymarian.Trainer(
        f"{job.options} --model {folder}/model.npz --train-sets {folder}/source {folder}/target "
        f"--vocabs {job.subwords} {job.subwords} --cpu-threads {job.threads} --after 1e "
        f"--mini-batch {len(job.batches[0])} --maxi-batch 1 --maxi-batch-sort none --shuffle none "
        f"--max-length 1000 --disp-freq 1 --log {folder}/log --quiet"
    ).train()
    megabytes = peak_megabytes()
    logged = re.findall(r"Time ([\d.]+)s : ([\d.]+) words/s", (folder / "log").read_text())
    seconds = []
    for (_, targets), (rounded, rate) in zip(encode(job, int), logged, strict=True):
        seconds.append(sum(len(ids) + 1 for ids in targets) / float(rate))
        assert abs(seconds[-1] - float(rounded)) < 0.01, "Marian made other batches"
    with np.load(folder / "model.npz") as arrays:
        parameters = sum(arrays[name].size for name in arrays if not name.startswith("special:"))
    taken = sum(seconds[job.warm_up :])
    return {"seconds": taken, "megabytes": megabytes, "parameters": parameters}


if __name__ == "__main__":
    path = Path(sys.argv[1])
    job = SimpleNamespace(**json.loads(path.read_text()))
    run = {"fastnmt": run_fastnmt, "opennmt": run_opennmt, "marian": run_marian}[job.toolkit]
    path.with_name("result.json").write_text(json.dumps(run(job, path.parent)))
