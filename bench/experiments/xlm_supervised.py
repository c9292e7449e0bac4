"""Lample and Conneau 2019: does pretraining help a translator that has few pairs?

python -m bench.experiments.xlm_supervised [FOLDER]
"""

from bench.experiments import xlm_captions as captions
from bench.experiments.captions import cpu_minutes, print_table, with_interval
from bench.experiments.runs import command_line, read_rows
from fastnmt.analysis.bootstrap import estimate

STARTS = "random", "clm", "mlm"
PAIRS = 2000
UPDATES = 600  # For each loss.


def main():
    options = command_line(__doc__).parse_args()
    pairs = {"en-fr": read_rows("train")[:PAIRS]}
    setups = {
        "one-way": (pairs, UPDATES, ["fr-en"]),
        "both-ways": (pairs, 2 * UPDATES),
        "back-translation": (pairs | captions.halves(), 4 * UPDATES),
    }
    rows = []
    for name, setup in setups.items():
        runs = {start: captions.translator(options, name, start, *setup) for start in STARTS}
        outputs = {start: captions.translated(options, run, "fr-en") for start, run in runs.items()}
        scores = captions.resampled_bleu(outputs, "en")
        gain = with_interval(estimate(scores["mlm"] - scores["clm"]), "+.1f")
        minutes = ", ".join(map(cpu_minutes, runs.values()))
        rows.append([name, minutes, *(with_interval(estimate(s)) for s in scores.values()), gain])
    print_table(["fr-en", "CPU minutes", *STARTS, "mlm over clm"], rows)


if __name__ == "__main__":
    main()
