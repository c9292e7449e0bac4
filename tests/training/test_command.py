"""`fastnmt train` in processes of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from fastnmt.extras import install_command
from tests.support import run_cli, toy_pairs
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

SIGNALLED = Path(__file__).with_name("signalled.py")
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
LOOPBACK = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


def arguments(folder, settings):
    pairs = write_pairs(folder / "train.tsv", toy_pairs(100))
    valid = write_pairs(folder / "valid.tsv", VALID)
    files = ["--pairs", pairs, "--valid-pairs", valid, "-o", folder / "run", "--threads", 1]
    return ["train", *map(str, files), *as_options(TOY | SHORT | settings)]


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def test_ctrl_c_saves_and_the_same_command_finishes(tmp_path):
    (tmp_path / "a.toml").write_text('preset = "rnnenc"\nseed = 7\nepochs = 99')
    command = [
        *arguments(tmp_path, {"epochs": 2, "valid_every": 20}),
        "--config",
        tmp_path / "a.toml",
    ]
    stopped = run(sys.executable, SIGNALLED, "SIGINT", "23", *command)
    assert "validation loss" in stopped.stderr
    assert "the same command goes on" in stopped.stderr
    assert stopped.returncode == 130

    done = run_cli(*command)
    assert (done.returncode, done.stdout) == (0, "")
    for words in ("resuming at epoch", "reference: ", "ended by `epochs`", "translate -m"):
        assert words in done.stderr
    start = read_log(tmp_path / "run")[0]
    assert (start["config"]["decoder"], start["settings"]["seed"]) == ("cho", 7)
    assert (tmp_path / "run/curve.png").exists()


def test_a_missing_extra_is_reported_before_any_work(tmp_path):
    code = "import sys; sys.modules['matplotlib'] = None; from fastnmt.cli import main; main()"
    done = run(sys.executable, "-c", code, *arguments(tmp_path, {}))
    assert f"needs matplotlib: {install_command('train')}" in done.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_match_one_and_resume_after_one_is_killed(tmp_path):
    settings = {"epochs": 3, "batch_tokens": 16, "valid_every": 8, "dropout": 0.2}
    command, environment = arguments(tmp_path, settings), os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    killed = run(*TORCHRUN, *LOOPBACK, SIGNALLED, "SIGKILL", "19", *command, env=environment)
    assert killed.returncode != 0
    assert killed.stderr.count("validation loss") == 2, killed.stderr

    done = run(*TORCHRUN, *LOOPBACK, "-m", "fastnmt", *command, env=environment)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("resuming at") == done.stderr.count("done.") == 1
    assert read_log(tmp_path / "run")[0]["processes"] == 2

    train(tmp_path / "one", accumulate=2, **settings)
    torch.testing.assert_close(tensors(tmp_path / "run"), tensors(tmp_path / "one"))
    assert validations(tmp_path / "run") == validations(tmp_path / "one")
