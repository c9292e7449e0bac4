"""Lample and Conneau 2019: which start is best for translation without parallel text?

python -m bench.experiments.xlm_unsupervised [FOLDER]
"""

from bench.experiments import xlm_captions as captions
from bench.experiments.captions import cpu_minutes, print_table, with_interval
from bench.experiments.runs import command_line
from fastnmt.analysis.bootstrap import estimate

STARTS = "mlm", "random", "clm", "embeddings"
UPDATES = 2400


def main():
    options = command_line(__doc__).parse_args()
    text = captions.halves()
    runs = {
        start: captions.translator(options, "unsupervised", start, text, UPDATES)
        for start in STARTS
    }
    for source, target in [("en", "fr"), ("fr", "en")]:
        way = f"{source}-{target}"
        outputs = {start: captions.translated(options, run, way) for start, run in runs.items()}
        # Captions are so alike that a fluent one scores something against any other.
        moved = {f"{start} moved": lines[500:] + lines[:500] for start, lines in outputs.items()}
        copy = {"copy": captions.test_side(source)}
        scores = captions.resampled_bleu(outputs | moved | copy, target)
        rows = [
            [
                start,
                cpu_minutes(run),
                with_interval(estimate(scores[start])),
                with_interval(estimate(scores[start] - scores["random"]), "+.1f"),
                with_interval(estimate(scores[f"{start} moved"])),
            ]
            for start, run in runs.items()
        ]
        rows.append(["the source, copied", "", with_interval(estimate(scores["copy"])), "", ""])
        print_table([way, "CPU minutes", "BLEU", "Over random", "Against other captions"], rows)
    for objective in ("mlm", "clm"):
        print(f"{objective}: {cpu_minutes(captions.pretrained(options, objective))} CPU minutes")


if __name__ == "__main__":
    main()
