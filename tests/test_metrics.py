import sacrebleu

from fastnmt.metrics import corpus_metrics


def test_chrf_of_many_lines_is_sacrebleus():
    ours, *theirs = ([f"line {i * n} of {i % 7}" for i in range(250)] for n in (1, 2, 3))
    metric = sacrebleu.CHRF()
    wanted = metric.corpus_score(ours, theirs)
    found = corpus_metrics(ours, theirs)[1]
    assert found == (wanted.name, wanted.score, str(metric.get_signature()))
