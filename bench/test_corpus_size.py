"""Training's start-up time and memory as the corpus grows tenfold."""

import json

from bench.process import CLI, measure
from tests.support import TOY_SIZES, data_file

EUROPARL = "data/wmt/europarl.train.en-fr"
SECONDS, MEMORY = "Seconds to the first update", "Peak MB"
ROWS_TRAINED = 5000  # Enough random reads to touch most of the token file.


def test_ten_times_europarl(figure, tmp_path):
    results = []
    for times in (1, 10):
        source, target, run = (tmp_path / f"{times}.{name}" for name in ("en.gz", "fr.gz", "run"))
        for path, language in ((source, "en"), (target, "fr")):
            # Joined gzip files are one gzip file.
            path.write_bytes(data_file(f"{EUROPARL}.{language}.gz").read_bytes() * times)
        settings = [*TOY_SIZES, f"epochs={ROWS_TRAINED / (100_000 * times)}", "valid_every=9999"]
        files = ["--source", source, "--target", target, "-o", run, "--threads", 1]
        _, megabytes = measure(CLI, "train", *files, *(f"--set={each}" for each in settings))
        seconds = json.loads((run / "log.jsonl").read_text().splitlines()[0])["seconds"]
        figure(f"{100_000 * times:,} pairs", seconds, column=SECONDS)
        figure(f"{100_000 * times:,} pairs", megabytes, column=MEMORY)
        results.append((seconds, megabytes))
    (seconds, megabytes), (more_seconds, more_megabytes) = results
    figure("Growth", more_seconds / seconds, most=10, column=SECONDS)
    figure("Growth", more_megabytes / megabytes, most=1.15, column=MEMORY)
