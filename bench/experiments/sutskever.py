"""Sutskever et al. 2014: does reversing the source help an LSTM without attention?

python -m bench.experiments.sutskever [FOLDER] [--seeds 1 2 ...]
"""

from bench.experiments.captions import Study, cpu_minutes, print_table, with_interval, word_model
from bench.experiments.runs import command_line, read_rows
from fastnmt.analysis.figures import save
from fastnmt.analysis.quality_page import draw_curves

SIZES = {"encoder_size": 192, "decoder_size": 192}


def train(options, order, seed):
    settings = SIZES | {"reverse_source": order == "reversed", "seed": seed}
    name = f"sutskever-{order}-{seed}"
    return word_model(options, name, read_rows("train"), "sutskever", **settings)


def main():
    parser = command_line(__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    options = parser.parse_args()
    rows = []
    for seed in options.seeds:
        runs = {order: train(options, order, seed) for order in ("forward", "reversed")}
        study = Study(options, f"sutskever-{seed}", runs)
        scores = [with_interval(study.whole[order]["bleu"]) for order in runs]
        gain = with_interval(study.whole["reversed"]["difference"], "+.1f")
        rows.append([seed, " and ".join(map(cpu_minutes, runs.values())), *scores, gain])
        if seed == options.seeds[0]:
            figure = draw_curves({"source": study.report["length"]["source"]}, list(runs), "length")
            options.pictures.mkdir(parents=True, exist_ok=True)
            save(figure, options.pictures / "sutskever.png")
    print_table(["Seed", "CPU minutes", "Forward", "Reversed", "Difference"], rows)


if __name__ == "__main__":
    main()
