import threading

import pytest

from fastnmt.cli import console


def test_a_long_wait_is_explained_until_it_ends(monkeypatch):
    said, twice = [], threading.Barrier(2)
    monkeypatch.setattr(console, "_FIRST_REMINDER", 0.001)
    monkeypatch.setattr(
        console, "report", lambda s: said.append(s) or len(said) != 2 or twice.wait()
    )
    threads = threading.active_count()
    with pytest.raises(KeyboardInterrupt), console.waiting("reading"):  # noqa: PT012
        twice.wait(120)
        raise KeyboardInterrupt
    assert said[0] == "reading; 0 s so far"
    assert threading.active_count() <= threads


def test_a_short_wait_is_silent(monkeypatch, capsys):
    monkeypatch.setattr(console, "_FIRST_REMINDER", 1000)
    with console.waiting("reading"):
        pass
    assert capsys.readouterr().err == ""
