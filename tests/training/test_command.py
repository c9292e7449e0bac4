"""`fastnmt train` in processes of its own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from fastnmt.extras import install_command
from tests.support import COMMAND, run_cli, toy_pairs
from tests.training.support import (
    SHORT,
    TOY,
    VALID,
    as_options,
    read_log,
    tensors,
    train,
    validations,
    write_pairs,
)

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
LOOPBACK = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


def arguments(folder, settings):
    pairs = write_pairs(folder / "train.tsv", toy_pairs(100))
    valid = write_pairs(folder / "valid.tsv", VALID)
    files = ["--pairs", pairs, "--valid-pairs", valid, "-o", folder / "run", "--threads", 1]
    return ["train", *map(str, files), *as_options(TOY | SHORT | settings)]


def until_validated(command, **options):
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)
    seen = []
    for line in process.stderr:
        seen.append(line)
        if "validation loss" in line:
            return process
    pytest.fail("".join(seen))


def test_ctrl_c_saves_and_the_same_command_finishes(tmp_path):
    (tmp_path / "a.toml").write_text('preset = "rnnenc"\nseed = 7\nepochs = 99')
    command = [
        *arguments(tmp_path, {"epochs": 8, "valid_every": 20}),
        "--config",
        tmp_path / "a.toml",
    ]
    process = until_validated([*COMMAND, *command])
    process.send_signal(signal.SIGINT)
    assert "the same command goes on" in process.communicate(timeout=120)[1]
    assert process.returncode == 130

    done = run_cli(*command)
    assert (done.returncode, done.stdout) == (0, "")
    for words in ("resuming at epoch", "reference: ", "ended by `epochs`", "translate -m"):
        assert words in done.stderr
    start = read_log(tmp_path / "run")[0]
    assert (start["config"]["decoder"], start["settings"]["seed"]) == ("cho", 7)
    assert (tmp_path / "run/curve.png").exists()


def test_a_missing_extra_is_reported_before_any_work(tmp_path):
    code = "import sys; sys.modules['matplotlib'] = None; from fastnmt.cli import main; main()"
    command = [sys.executable, "-c", code, *arguments(tmp_path, {})]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert f"needs matplotlib: {install_command('train')}" in done.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="finds torchrun's children in /proc")
def test_two_processes_match_one_and_resume_after_one_is_killed(tmp_path):
    settings = {"epochs": 12, "batch_tokens": 16, "valid_every": 20, "dropout": 0.2}
    command = [*TORCHRUN, *LOOPBACK, "-m", "fastnmt", *arguments(tmp_path, settings)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    torchrun = until_validated(command, env=environment)
    for line in torchrun.stderr:  # By the second validation, the first has been saved.
        if "validation loss" in line:
            break
    children = Path(f"/proc/{torchrun.pid}/task/{torchrun.pid}/children").read_text().split()
    os.kill(int(children[-1]), signal.SIGKILL)
    torchrun.communicate(timeout=120)
    assert torchrun.returncode != 0

    done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("resuming at") == done.stderr.count("done.") == 1
    assert read_log(tmp_path / "run")[0]["processes"] == 2

    train(tmp_path / "one", accumulate=2, **settings)
    torch.testing.assert_close(tensors(tmp_path / "run"), tensors(tmp_path / "one"))
    assert validations(tmp_path / "run") == validations(tmp_path / "one")
