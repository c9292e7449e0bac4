"""What `fastnmt analyze quality` costs beyond decoding."""

from bench.process import CLI, measure
from tests.support import data_file


def test_a_report_on_3000_sentences(tmp_path, once, figure):
    source, reference = (data_file(f"data/wmt/newstest2014.en-fr.{s}.gz") for s in ("en", "fr"))
    training = [data_file(f"data/wmt/europarl.train.en-fr.{s}.gz") for s in ("en", "fr")]
    command = ["analyze", "quality", "--source", source, "-r", reference, "-o", tmp_path]
    measure(CLI, *command, "--beam-size", 1)
    # The same translations as files: a whole process, with everything but the decoding.
    [output] = tmp_path.glob("translations-*")
    command += ["--train-source", training[0], "--train-target", training[1]]

    def report(systems):
        return min(measure(CLI, *command, *["--hypothesis", output] * systems) for _ in range(3))

    for systems, (seconds, megabytes) in once(lambda: {n: report(n) for n in (1, 4)}).items():
        row = f"{systems} system{'s' * (systems > 1)}"
        figure(row, seconds, most=10, column="Seconds")
        figure(row, megabytes, column="Peak MB")
