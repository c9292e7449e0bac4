import json

from fastnmt.analysis.advice import find_mistakes
from fastnmt.analysis.quality import Benchmark, System
from tests.support import run_python, toy_pairs

ENGLISH, FRENCH = map(list, zip(*toy_pairs(400), strict=True))
SLIPPED = [*FRENCH[:200], *FRENCH[201:], "un"]


def write(folder, **files):
    for name, lines in files.items():
        (folder / name).write_text("\n".join(lines), "utf-8")


def test_a_sound_test_set_raises_no_alarm_however_poor_the_system():
    systems = {"good": FRENCH, "poor": ["un un"] * 400, "silent": [""] * 400}
    assert not list(find_mistakes(ENGLISH, [FRENCH], systems))
    assert not list(find_mistakes(ENGLISH, [ENGLISH], {"one language": ENGLISH}))


def test_swapped_sides_and_a_slipped_reference_are_named():
    (swapped,) = find_mistakes(FRENCH, [ENGLISH], {"right": ENGLISH, "wrong": FRENCH})
    assert swapped.startswith("wrong writes in the source's language")
    (slipped,) = find_mistakes(ENGLISH, [FRENCH, SLIPPED], {})
    assert "reference 2 are probably misaligned" in slipped
    assert "lines 201 to 400" in slipped


def test_only_words_that_training_lacked_suggest_another_domain(translator):
    def advice(sources, **given):
        return Benchmark(sources, [FRENCH], **given).analyze([System("a", FRENCH)])["advice"]

    assert advice(ENGLISH, training=[ENGLISH, None]) == []
    assert "another domain" in advice(ENGLISH, training=[["one two"], None])[0]
    rare = [line.replace("o", "qzx") for line in ENGLISH]
    assert advice(rare, translators={"subwords": translator}) == []


def test_evaluate_warns_without_torch_or_matplotlib(tmp_path):
    write(tmp_path, en=ENGLISH, fr=SLIPPED)
    code = (
        "import sys; sys.modules.update(torch=None, matplotlib=None); sys.stderr = sys.stdout\n"
        "from fastnmt.cli import main; main()"
    )
    said = run_python(code, "evaluate", "--source=fr", "-ren", "--hypothesis=fr", cwd=tmp_path)
    assert "probably misaligned" in said
    assert "probably swapped" in said


def test_the_report_holds_the_advice(tmp_path, analyze):
    write(tmp_path, en=ENGLISH, fr=FRENCH)
    analyze("quality", "--source", "fr", "-r", "en", "--hypothesis", "fr", "-o", "out")
    assert "swapped" in json.loads((tmp_path / "out/report.json").read_bytes())["advice"][0]
    assert "probably swapped" in (tmp_path / "out/report.html").read_text("utf-8")
