import pytest

from rollbook.pipeline.engine import progress


@pytest.fixture(autouse=True)
def _terminal(monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")


def test_the_bar_counts_whole_episodes(capsys):
    bar = progress.Progress(enabled=True)
    bar.expect(100)
    bar.advance(100, 2000)
    bar.close()
    assert "100 of 100 episodes" in capsys.readouterr().err


@pytest.mark.parametrize(("patience", "is_shown"), [(-1.0, True), (3600.0, False)])
def test_only_a_long_fit_shows_that_it_is_under_way(capsys, monkeypatch, patience, is_shown):
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", patience)
    bar = progress.Progress(enabled=True)
    bar.advance(0, 0)
    bar.close()
    assert ("computing" in capsys.readouterr().err) == is_shown
