import io
from collections import Counter

import pytest
import sentencepiece

from fastnmt.errors import InputError
from fastnmt.text.corpus import Corpus
from fastnmt.xlm.sampling import draw_language, language_shares
from fastnmt.xlm.vocabulary import learn_vocabulary, load_vocabulary, sample_languages
from tests.xlm.support import LINES, assert_rate, tokenizer


def numbered(**sizes):
    return {code: (f"{code} {i}" for i in range(size)) for code, size in sizes.items()}


def test_batches_draw_languages_by_a_power_of_their_sizes():
    sizes = [900_000, 90_000, 10_000]
    powers = [(size / 1_000_000) ** 0.7 for size in sizes]
    drawn = Counter(draw_language(language_shares(sizes, 0.7), 1, i) for i in range(3000))
    for language, power in enumerate(powers):
        assert_rate(drawn[language], 3000, power / sum(powers))


@pytest.mark.parametrize(
    ("alpha", "most", "expected"),
    [
        (0.5, 10**6, [900, 3600, 1800]),  # All of the largest, and the others repeated.
        (0.5, 700, [100, 400, 200]),
        (1.0, 10**6, [225, 3600, 900]),
        (0.0, 600, [200, 200, 200]),
    ],
)
def test_the_vocabulary_samples_languages_by_a_power_of_their_sizes(alpha, most, expected):
    samples = sample_languages(numbered(ne=225, en=3600, hi=900), alpha, most)
    assert list(map(len, samples.values())) == expected
    for lines, size in zip(samples.values(), (225, 3600, 900), strict=True):
        assert len(set(lines)) == min(size, len(lines))
    late = sum(int(line.split()[1]) >= 1800 for line in samples["en"])
    assert_rate(late, expected[1], 0.5)


def test_sampling_gives_a_small_language_its_words():
    text = {"en": ["walking talking singing dancing"] * 400, "ne": ["नमस्ते " * 5] * 4}
    assert "▁नमस्ते" not in learn_vocabulary(text, 290, 1.0).pieces
    assert "▁नमस्ते" in learn_vocabulary(text, 290, 0.0).pieces


def test_a_language_whose_lines_are_documents_gets_its_tokens():
    words = {"de": "Donaudampfschiff " * 999, "zh": "我们" * 999}
    samples = sample_languages({code: [line] for code, line in words.items()}, 1.0, 1000)
    assert Counter(" ".join(samples["de"]).split()) == {"Donaudampfschiff": 999}
    assert Counter("".join(samples["zh"])) == Counter(words["zh"])
    assert "我们" in learn_vocabulary({"en": LINES, "zh": [words["zh"]]}, 330).pieces


def test_it_reads_what_training_reads(tmp_path):
    (path := tmp_path / "de").write_text(LINES[2])
    given = {"en-fr": iter([LINES[:2]]), "de": Corpus(path)}
    plain = {code: [line] for code, line in zip(("en", "fr", "de"), LINES, strict=True)}
    assert learn_vocabulary(given, 330).proto == learn_vocabulary(plain, 330).proto
    with pytest.raises(TypeError, match="de needs lines or rows"):
        learn_vocabulary({"de": str(path)})


def test_no_text_holds_the_mask():
    assert tokenizer().unk not in tokenizer().encode("<unk> ⁇ 🙂 未知 \x07")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({},), "no text"),
        (({"en": LINES, "fr": ["", " "]},), "text of fr is empty"),
        (({"en": LINES}, 0), "size is 0"),
        (({"en": LINES}, 1), "cannot hold"),
        (({"en-fr": LINES},), "en-fr needs a source and a target"),
        (({"en": LINES}, 400, float("nan")), "alpha is nan"),
        (({"en": LINES}, 400, 0.5, 0), "sample is 0"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        learn_vocabulary(*arguments)


def test_only_a_vocabulary_with_bytes_loads(tmp_path):
    (path := tmp_path / "v").write_bytes(tokenizer().proto)
    assert load_vocabulary(path).pieces == tokenizer().pieces
    for content in (b"", b"the\ncat\n"):
        path.write_bytes(content)
        with pytest.raises(InputError, match="v is not a vocabulary"):
            load_vocabulary(path)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(LINES), model_writer=(model := io.BytesIO()), model_type="char"
    )
    path.write_bytes(model.getvalue())
    with pytest.raises(InputError, match="without byte_fallback"):
        load_vocabulary(path)
