"""How far a short MLM run gets from the paper's first weights, and from the local ones.

python -m bench.experiments.xlm_first_weights [FOLDER]
"""

import json

from bench.experiments.captions import cpu_minutes, print_table
from bench.experiments.runs import command_line
from bench.experiments.xlm_captions import pretrained

UPDATES = 1500


def main():
    options, rows = command_line(__doc__).parse_args(), []
    for start, rate in [("paper", 0.001), ("paper", 0.003), ("local", 0.005)]:
        settings = {"initialization": start, "learning_rate": rate, "updates": UPDATES}
        run = pretrained(options, "mlm", f"{start}-{rate}", **settings)
        end = json.loads((run / "log.jsonl").read_text().splitlines()[-1])
        rows.append([start, rate, cpu_minutes(run), end["kept"]["perplexity"]])
    print_table(["First weights", "Learning rate", "CPU minutes", "Perplexity"], rows)


if __name__ == "__main__":
    main()
