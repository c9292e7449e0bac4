"""Whether two files are really translations of each other, judged without a model or a dictionary.

Two sentences that share rare words have translations that do too. So within a block of lines, the
sources' similarities to each other correlate with the targets', unless the lines are out of step.
"""

import re
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fastnmt.training.survey import Survey, TextRow

# A word's start stands for its inflections. Scripts without spaces go by characters.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s!-/:-@\u2000-\u206f\u3000-\u303f\uff00-\uff20{_UNSPACED}]+")
_STEM = 5
_FEWEST_LINES = 50
_MOST_SHIFT = 5
_NEIGHBOURS = 10  # Lines this close share a topic, in step or not, so they are left out.
_LEAST_CORRELATION = 0.1
_LEAST_SHARE = 0.1  # Of the blocks. A corpus that was aligned automatically has a few bad ones.


def describe_misalignment(surveys: Mapping[str, Survey]) -> str | None:
    """The first of these texts, given by their uses, that seems wrong."""
    for use, survey in surveys.items():
        if found := find_misalignment(survey.blocks):
            return f"the {use} text is probably misaligned: {found}"
    return None


def find_misalignment(blocks: Mapping[int, Sequence[TextRow]]) -> str | None:
    """What seems wrong with these blocks, given by their first lines' numbers."""
    judged = {line: shift_correlations(rows) for line, rows in blocks.items()}
    judged = {line: found for line, found in judged.items() if found}
    bad = {
        line: found
        for line, found in judged.items()
        if found[0] < max(_LEAST_CORRELATION, 0.5 * max(found.values()))
    }
    if not bad or len(bad) < _LEAST_SHARE * len(judged):
        return None
    line, found = next(iter(bad.items()))
    message = (
        f"in {len(bad) / len(judged):.0%} of the passages checked the two sides do not match, "
        f"first in lines {line:,} to {line + len(blocks[line]) - 1:,}"
    )
    shift = max(found, key=found.__getitem__)
    if shift and found[shift] > 2 * _LEAST_CORRELATION:
        message += f", where source line n goes with target line n{shift:+}"
    if earlier := [start for start in judged if start < line]:
        message += f". The last passage before it that matches starts at line {earlier[-1]:,}"
    return message


def shift_correlations(rows: Sequence[TextRow]) -> dict[int, float]:
    """By how many lines the targets come later. Empty if the rows cannot tell."""
    rows = [row for row in rows if any(map(str.strip, row))]
    if len(rows) < _FEWEST_LINES:
        return {}
    sources, targets = (_similarities(side) for side in zip(*rows, strict=True))
    first, second = (
        np.array(np.triu_indices(len(rows) - 2 * _MOST_SHIFT, _NEIGHBOURS)) + _MOST_SHIFT
    )
    ours = sources[first, second]
    correlations = {}
    for shift in range(-_MOST_SHIFT, _MOST_SHIFT + 1):
        theirs = targets[first + shift, second + shift]
        # Word lists share nothing, and one sentence repeated shares everything.
        if min(np.count_nonzero(x != np.median(x)) for x in (ours, theirs)) < len(rows):
            return {}
        x, y = ours - ours.mean(), theirs - theirs.mean()
        correlations[shift] = float((x * y).sum() / np.sqrt((x * x).sum() * (y * y).sum()))
    return correlations


def _similarities(lines: Sequence[str]) -> NDArray[np.float32]:
    """Cosines between the lines' sets of words, weighted by rarity."""
    holders: dict[str, list[int]] = {}
    for number, line in enumerate(lines):
        for stem in dict.fromkeys(word[:_STEM] for word in _WORD.findall(line.lower())):
            holders.setdefault(stem, []).append(number)
    products, squares = np.zeros((len(lines),) * 2, np.float32), np.full(len(lines), 1e-9)
    for numbers in holders.values():
        weight = np.log(len(lines) / len(numbers)) ** 2
        squares[numbers] += weight
        if len(numbers) > 1:
            products[np.ix_(numbers, numbers)] += weight
    products /= np.sqrt(np.outer(squares, squares))
    return products
