"""What a run's text and validations say about it."""

from collections.abc import Sequence

from fastnmt.training.folder import Record

# Changes in the validation loss, in nats a token. 0.05 is 5% of the perplexity.
_CLEAR_CHANGE, _NOISE = 0.05, 0.01
_LAST_SHARE = 0.3  # Of the updates. Over less, a rate that falls to zero hides the trend.
_POOR_BLEU, _FEW_PAIRS, _FEW_UPDATES = 20, 10_000, 300


def advise(checks: Sequence[Record], start: Record) -> dict[str, str]:
    """Messages by their kind, from the validations and the log's first record."""
    trend, wants = _trend(checks), _wants(checks, start)
    # Where something is wanting, a loss that still falls is not the reason for the result.
    return wants if wants and "overfitted" not in trend else wants | trend


def _wants(checks: Sequence[Record], start: Record) -> dict[str, str]:
    """What a poor translator, trained from random weights, had too little of."""
    is_tuned = not checks[0]["updates"]  # Only then is the starting model validated.
    if is_tuned or max(check.get("bleu", 100) for check in checks) >= _POOR_BLEU:
        return {}
    wants, last = {}, checks[-1]
    pairs = round(start.get("pairs", _FEW_PAIRS) * (1 - start.get("repeated", 0)))
    if pairs < _FEW_PAIRS:
        wants["little_text"] = (
            f"too little text: it had about {pairs:,} distinct pairs, and learning to translate "
            "from nothing takes tens of thousands. Add text, or fine-tune a model of the same "
            "languages with --init-from"
        )
    if last["updates"] < _FEW_UPDATES:
        wants["little_training"] = (
            f"too little training: it ended at update {last['updates']:,}, and a translator "
            "takes thousands. Give a new run more --minutes, epochs or updates"
        )
    return wants


def _trend(checks: Sequence[Record]) -> dict[str, str]:
    if len(checks) < 2:
        return {}
    last, lowest = checks[-1], min(checks, key=lambda check: check["loss"])
    since = [check for check in checks if check["updates"] >= lowest["updates"]]
    training = [check["training_loss"] for check in since if "training_loss" in check]
    has_risen = all(check["loss"] > lowest["loss"] + _CLEAR_CHANGE for check in since[1:][-2:])
    if len(training) > 1 and training[-1] < training[0] and has_risen:
        return {
            "overfitted": f"it overfitted: the validation loss rose from {lowest['loss']:.2f} at "
            f"epoch {lowest['epochs']:g} to {last['loss']:.2f} while the training loss fell. The "
            "best model was kept; more text, more dropout or a smaller model would do better"
        }
    start = (1 - _LAST_SHARE) * last["updates"]
    earlier = min(checks[:-1], key=lambda check: abs(check["updates"] - start))
    before = min(check["loss"] for check in checks if check["updates"] <= earlier["updates"])
    if last["loss"] < before - _CLEAR_CHANGE and last["loss"] < lowest["loss"] + _NOISE:
        return {
            "improving": f"it was still improving: the validation loss fell from {before:.2f} at "
            f"epoch {earlier['epochs']:g} to {last['loss']:.2f}. A longer run would do better, "
            "as would a new one that goes on from this with --init-from"
        }
    return {}
