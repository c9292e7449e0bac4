import base64
import json
import re
from xml.etree import ElementTree

import pytest
from matplotlib import font_manager

from fastnmt.analysis.figures import new_figure, save, to_svg
from fastnmt.analysis.page import Page, check_folder
from fastnmt.errors import InputError

AWKWARD = ["<script>alert(1)</script>", "$x$", r"$\frac$", "a ||| b", "你好", "مرحبا"]


def labelled(labels):
    figure = new_figure(4, 3)
    figure.subplots().set_yticks(range(len(labels)), labels)
    return figure


def svg_texts(svg):
    return [node.text for node in ElementTree.fromstring(svg).findall(".//{*}text")]


@pytest.mark.filterwarnings("error")
def test_labels_stay_text_in_an_svg_even_without_fonts(monkeypatch):
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    assert {*AWKWARD, "back\ufffdspace"} <= set(
        svg_texts(to_svg(labelled([*AWKWARD, "back\bspace"])))
    )


def test_a_png_never_shows_boxes(monkeypatch, tmp_path):
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    with pytest.raises(InputError, match=r"no installed font has '你好'.*\.svg"):
        save(labelled(AWKWARD), tmp_path / "a.png")
    assert not list(tmp_path.iterdir())
    save(labelled(AWKWARD[:4]), tmp_path / "a.png")
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_a_page_escapes_everything_and_needs_no_other_file(tmp_path):
    script = AWKWARD[0]
    page = Page(script)
    page.heading(script)
    page.text(script)
    page.table([script, "b"], [[script, (script, script)], [1234, None]], folded=script)
    page.figure(labelled(AWKWARD[:2]), "labels", f'">{script}')
    text = page.save(tmp_path / "new" / "report", {"a": script}).read_text("utf-8")
    assert "<script" not in text
    assert text.count("&lt;script&gt;") == 11
    [image] = re.findall('(?:src|href)="([^"]*)"', text)
    folder = tmp_path / "new" / "report"
    assert base64.b64decode(image.partition(",")[2]) == (folder / "labels.svg").read_bytes()
    assert json.loads((folder / "report.json").read_bytes()) == {"a": script}


def test_a_report_never_replaces_an_input(tmp_path):
    (text := tmp_path / "report.json").write_text("mine")
    with pytest.raises(InputError, match="also an input"):
        Page("").save(tmp_path, {}, [text])
    with pytest.raises(InputError, match="is not a folder"):
        check_folder(text / "report")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
