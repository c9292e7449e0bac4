"""`fastnmt train --minutes 10` on Multi30k English-French, with nothing else chosen."""

import json

from bench.process import CLI, measure
from fastnmt import Translator
from fastnmt.metrics import corpus_metrics
from fastnmt.text.corpus import read_lines
from tests.support import data_file


def test_ten_minutes(figure, tmp_path):
    def part(name):
        return [data_file(f"data/multi30k/{name}.{language}.gz") for language in ("en", "fr")]

    source, target = part("train")
    options = ["--source", source, "--target", target, "--minutes", 10, "--threads", 2]
    seconds, megabytes = measure(CLI, "train", *options, "-o", tmp_path)
    log = list(map(json.loads, read_lines(tmp_path / "log.jsonl")))
    figure("seconds", seconds, most=600)
    figure("peak MB", megabytes)
    figure(f"epochs, in {log[0]['precision']}", log[-1]["epochs"])
    figure(
        "target tokens a second",
        [r for r in log if "tokens_per_second" in r][-1]["tokens_per_second"],
    )
    sources, references = (list(read_lines(path)) for path in part("test2016"))
    texts = [result.text for result in Translator(tmp_path).translate(sources)]
    figure("BLEU on test2016", corpus_metrics(texts, [references])[0].score, least=58)
