import gzip
import os
import pty
import signal
import subprocess
import threading

import pytest

from fastnmt.cli.batches import MOST_LINES, Waiting
from tests.support import COMMAND, run_cli, run_python, save_endless_model

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def test_arguments_files_and_standard_input_agree(tmp_path, translator):
    text = "  It is late. Dr. Smith isn't here.\n\nA café?"
    expected = translator.translate_text(text) + "\n"
    assert run_cli("translate", *text.split("\n")).stdout == expected
    ascii_locale = {**os.environ, "PYTHONIOENCODING": "ascii"}
    assert run_cli("translate", stdin=text.encode(), env=ascii_locale).stdout == expected
    (tmp_path / "in.gz").write_bytes(gzip.compress(text.encode("utf-16")))
    done = run_cli("translate", "-i", "in.gz", "-o", "out.gz", "--encoding", "utf-16", cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert gzip.decompress((tmp_path / "out.gz").read_bytes()).decode() == expected


def test_no_split(translator):
    line = "It is late. I am tired. We go home. Good night."
    assert run_cli("translate", "--no-split", line).stdout == translator.translate(line).text + "\n"


def test_an_over_long_line_is_reported_and_the_rest_translated(translator):
    done = run_cli("translate", stdin=b"Go.\n\n   \nHi. " + b"Cat dog " * 1000 + b"\nStop!")
    go, stop = translator.translate(["Go.", "Stop!"])
    assert done.stdout == f"{go}\n\n\n\n{stop}\n"
    assert done.returncode == 1
    assert "line 4: a sentence is longer than the limit of 1,024 tokens" in done.stderr


def test_line_numbers_and_order_hold_across_batches(translator):
    lines = ["Go.", "", "Stop!"] * MOST_LINES + ["cat dog " * 1000]
    done = run_cli("translate", "--beam-size", 1, stdin="\n".join(lines).encode())
    assert done.stdout == translator.translate_text("Go.\n\nStop!\n", 1) * MOST_LINES + "\n"
    assert f"line {len(lines)}:" in done.stderr


def test_the_length_limit_is_reported(tmp_path):
    done = run_cli("translate", "-m", save_endless_model(tmp_path), "", "Go.")
    assert done.returncode == 0
    assert "line 2: the translation reached the length limit" in done.stderr


def test_n_best_stays_readable(translator):
    lines = ["a ||| b\t<script>. Two.", "", "Go."]
    rows = [
        row.split("\t") for row in run_cli("translate", "--n-best", 3, *lines).stdout.split("\n")
    ]
    assert [row[0] for row in rows] == [*"1112333", ""]
    best = translator.translate(lines[0], n_best=3)
    for (_, log_prob, score, text), one in zip(rows, [best, *best.alternatives], strict=False):
        assert text == one.text
        assert (float(log_prob), float(score)) == pytest.approx((one.log_prob, one.score), abs=1e-6)


def test_lines_are_answered_as_they_arrive_until_ctrl_c(translator):
    # A shell's background job ignores Ctrl-C, and its children would too.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen([*COMMAND, "translate"], **PIPES, encoding="utf-8") as process:
        signal.signal(signal.SIGINT, before)
        watchdog = threading.Timer(60, process.kill)
        watchdog.start()
        for line in ("Go.", "Stop!"):
            print(line, file=process.stdin, flush=True)
            assert process.stdout.readline() == translator.translate(line).text + "\n"
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (130, "")
        watchdog.cancel()


def test_a_closed_pipe_ends_quietly():
    with subprocess.Popen([*COMMAND, "translate"], **PIPES) as process:
        process.stdout.close()
        assert process.communicate(b"Go.\n", timeout=60)[1] == b""


def test_reading_stays_one_batch_ahead():
    source = iter(range(1000))
    batches = Waiting(map(str, source), most=10)
    assert 1 <= len(next(batches)) <= 10
    assert source.__length_hint__() >= 1000 - 21
    assert [*batches][-1][-1] == "999"


def test_an_input_is_never_the_output(tmp_path):
    path, link = tmp_path / "text", tmp_path / "link"
    path.write_text("Go.\n")
    link.hardlink_to(path)
    assert "also an input" in run_cli("translate", "-i", path, "-o", link).stderr
    with path.open() as redirected:
        command = [*COMMAND, "translate", "-o", path]
        done = subprocess.run(command, stdin=redirected, capture_output=True)
    assert b"also an input" in done.stderr
    assert path.read_text() == "Go.\n"


def test_a_failure_keeps_the_old_output(tmp_path):
    (tmp_path / "out").write_text("earlier")
    done = run_cli("translate", "-o", tmp_path / "out", stdin=b"Go.\nCaf\xe9\n")
    assert done.returncode == 1
    assert "standard input, line 2" in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-i", "absent.txt"], "absent.txt: No such file"),
        (["-m", "absent", "Go."], "cannot load absent: No such file"),
        (["-o", "absent/out", "Go."], "absent/out: No such file"),
        (["--beam-size", 257], "beam_size is 257"),
        (["--n-best", 6], "n_best is 6"),
        (["--precision", "int4"], "int4"),
        (["-i", "file", "Go."], "not both"),
    ],
)
def test_bad_options_are_named(tmp_path, arguments, message):
    done = run_cli("translate", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr


def test_long_work_shows_progress_on_a_terminal():
    reader, terminal = pty.openpty()
    code = f"""if True:
        import os
        from fastnmt.cli import console, main
        os.dup2({terminal}, 2)
        console._PATIENCE = 0
        main()
    """
    environment = {**os.environ, "TERM": "xterm"}
    output = run_python(code, "translate", input="\n", pass_fds=[terminal], env=environment)
    os.close(terminal)
    with open(reader, "rb", buffering=0) as screen:
        assert b"Translating" in screen.read(4096)
    assert output == "\n"
