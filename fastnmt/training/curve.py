"""The learning-curve picture."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from fastnmt.atomic import replacing
from fastnmt.training.folder import Record

_TITLES = {
    "loss": "Loss, in nats a prediction",
    "bleu": "Validation BLEU",
    "accuracy": "Validation accuracy, %",
}


def draw_curve(log: Sequence[Record], path: Path) -> None:
    checks = [record for record in log if record["event"] == "validation"]
    if not checks:
        return
    best = [record for record in log if record.get("best")][-1]
    titles = {key: title for key, title in _TITLES.items() if key in best}
    figure = Figure(figsize=(1 + 4 * len(titles), 3.6), layout="constrained")
    panels = figure.subplots(1, len(titles), squeeze=False)[0]

    trained = [check for check in checks if "training_loss" in check]
    # A training loss is the mean since the validation before, so it belongs halfway between them.
    ends = [check["epochs"] for check in trained]
    middles = [(start + end) / 2 for start, end in zip([0, *ends], ends, strict=False)]
    losses = [check["training_loss"] for check in trained]
    panels[0].plot(middles, losses, ".--", color="0.55", label="training")
    for panel, (key, title) in zip(panels, titles.items(), strict=True):
        epochs, values = ([check[name] for check in checks] for name in ("epochs", key))
        panel.plot(epochs, values, ".-", color="C0", label="validation")
        kept = f"kept{', an average' * ('averaged' in best)}: {best[key]:.2f}"
        panel.plot(best["epochs"], best[key], "*", color="C1", markersize=11, label=kept)
        panel.set(title=title, xlabel="Epochs", xlim=(0, None))
        panel.grid(alpha=0.3)
        panel.spines[["top", "right"]].set_visible(False)
        panel.legend(frameon=False)
    with replacing(path) as file:
        figure.savefig(file, format="png", dpi=110)
