from itertools import pairwise

import pytest

from fastnmt.benchmark.layers import Comparison, Result
from fastnmt.benchmark.report import print_suite
from fastnmt.benchmark.shapes import Shape

chart = pytest.importorskip("fastnmt.benchmark.chart")


def comparison(seconds):
    results = {
        name: Result(name, name == "torch", 1, "", each, 0, 0.5, 0, "h", True, "")
        for name, each in seconds.items()
    }
    return Comparison(Shape("gru", 1, 2, 3, 4), 1, results)


@pytest.fixture
def draw(monkeypatch, tmp_path):
    """Gives the figure, laid out."""

    def draw(*shapes):
        figures = []
        monkeypatch.setattr(chart.figures, "save", lambda figure, _: figures.append(figure))
        chart.save(tmp_path / "a.png", "title\nmachine", list(map(comparison, shapes)))
        figures[0].draw_without_rendering()
        return figures[0]

    return draw


def test_labels_fit_when_speeds_are_far_apart(draw):
    seconds = {"torch": 1e-2} | {f"a_long_file_name.py:kernel_{n}": 10.0**-n for n in (0, 3, 5, 6)}
    figure = draw(seconds, seconds)
    [axes], [legend] = figure.axes, figure.legends
    ticks = [label.get_window_extent() for label in axes.get_xticklabels()]
    assert all(left.x1 < right.x0 for left, right in pairwise(ticks))
    for part in (legend, axes.yaxis.label):
        assert all(figure.bbox.contains(*corner) for corner in part.get_window_extent().corners())


def test_the_axis_has_the_unit_of_the_bars(draw):
    [axes] = draw({"torch": 5e-6}).axes
    assert axes.patches[0].get_width() == pytest.approx(5)
    assert "in us" in axes.get_xlabel()


def test_a_slow_kernels_ratio_is_not_zero(draw, capsys):
    shapes = [{"torch": 1e-3, "mine": 0.4}] * 2
    assert draw(*shapes).legends[0].texts[1].get_text() == "mine, 0.0025x"
    print_suite(list(map(comparison, shapes)))
    assert "0.0025x" in capsys.readouterr().out


@pytest.mark.parametrize(("name", "start"), [("a.pdf", b"%PDF"), ("a.PNG", b"\x89PNG")])
def test_the_name_gives_the_format(tmp_path, name, start):
    chart.save(tmp_path / name, "title", [comparison({"torch": 5e-6})])
    assert (tmp_path / name).read_bytes().startswith(start)
