"""What a run's validations say about it."""

from collections.abc import Sequence

from fastnmt.training.folder import Record

# Changes in the validation loss, in nats a token. 0.05 is 5% of the perplexity.
_CLEAR_CHANGE, _NOISE = 0.05, 0.01
_LAST_SHARE = 0.3  # Of the updates. Over less, a rate that falls to zero hides the trend.


def advise(checks: Sequence[Record]) -> dict[str, str]:
    """Messages by their kind."""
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
