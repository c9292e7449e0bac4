import random

import pytest
import sacrebleu

from fastnmt import InputError
from fastnmt.rescoring.moses import parse_n_best
from fastnmt.rescoring.reranking import Feature, rerank
from fastnmt.rescoring.tuning import tune


def sentences(lines, **feature):
    return list(Feature(**feature).sentences(parse_n_best(lines, "list")))


def noisy_list(seed, digits):
    """Both scores count a candidate's mistakes, with noise. Few digits make ties."""
    rng = random.Random(seed)
    references = [[" ".join(rng.choices("abcd", k=rng.randint(5, 9))) for _ in range(12)]]
    references.append([f"{line} e" for line in references[0]])
    lines = []
    for number, reference in enumerate(references[0]):
        for _ in range(0 if number == 3 else 8):
            text = " ".join(w if rng.random() < 0.8 else "x" for w in reference.split()[:-1])
            total, own = (round(rng.gauss(-text.count("x"), 1), digits) for _ in range(2))
            lines.append(f"{number} ||| {text} ||| F= 0 NMT= {3 * own} ||| {total}")
    return sentences(lines), references


@pytest.mark.parametrize(("seed", "digits"), [(0, 4), (1, 4), (2, 0), (3, 0)])
def test_no_weight_is_better_by_sacrebleu(seed, digits):
    candidates, references = noisy_list(seed, digits)

    def bleu(weight):
        texts = [one[0].entry.text if one else "" for one in rerank(candidates, weight)]
        return sacrebleu.corpus_bleu(texts, references).score

    tuned = tune(candidates, references)
    found = [tuned.bleu, tuned.bleu_of_total, tuned.bleu_of_feature]
    assert found == pytest.approx([bleu(tuned.weight), bleu(0), bleu(1)], rel=1e-12)
    assert tuned.bleu > tuned.bleu_of_total
    for weight in (random.Random(i).random() for i in range(40)):
        on_curve = [score for start, score in tuned.curve if start <= weight][-1]
        assert pytest.approx(bleu(weight), rel=1e-12) == on_curve <= tuned.bleu


def test_a_useless_feature_gets_no_weight():
    lines = ["0 ||| a b c d ||| NMT= -2 ||| -1", "0 ||| x ||| NMT= -1 ||| -2"]
    assert tune(sentences(lines), [["a b c d"]]).weight == 0


def test_a_narrow_range_is_found():
    scores = [("x", 0, -1), ("a b c d", -0.49999, -0.49999), ("y", -1, 0)]
    lines = [f"0 ||| {text} ||| NMT= {own} ||| {total}" for text, total, own in scores]
    tuned = tune(sentences(lines), [["a b c d"]])
    assert (tuned.weight, tuned.bleu) == (0.5, pytest.approx(100))


@pytest.mark.parametrize("count", [0, 1, 3])
def test_the_reference_must_match(count):
    with pytest.raises(InputError, match=f"has 2 sentences.* has {count} lines"):
        tune(sentences(["1 ||| a ||| NMT= 1 ||| 1"]), [["a"] * count])


def test_reranking():
    lines = [
        "1 ||| a ||| NMT= -4 ||| -1",
        "1 ||| a b c ||| NMT= -6 ||| 0",
        "1 ||| b ||| NMT= -2 ||| -3",
    ]

    def order(weight, **feature):
        missing, ranked = rerank(sentences(lines, **feature), weight)
        assert missing == []
        return [(one.entry.text, one.mixed(weight)) for one in ranked]

    assert order(0.5) == [("a", -2.5), ("b", -2.5), ("a b c", -3)]
    assert order(1, length_penalty=1) == [("b", -1), ("a b c", -1.5), ("a", -2)]
    with pytest.raises(InputError, match="--weight is nan"):
        order(float("nan"))
    with pytest.raises(InputError, match="list, line 1: there is no feature Other="):
        order(1, name="Other")
    with pytest.raises(InputError, match="line 1: the feature TM= must be one finite number"):
        sentences(["0 ||| a ||| TM= 1 2 ||| 1"], name="TM")
