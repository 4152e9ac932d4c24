import io

from hard_reports import measured, spread
from hypothesis import given
from hypothesis import strategies as st
from lotteries import lottery, put
from rich.console import Console

import rollbook as rb
from rollbook.pipeline.present.terminal.text import plain, table
from rollbook.pipeline.words import with_interval

WORDS = st.text("ab_/.-1", min_size=1, max_size=24)
CELLS = st.lists(WORDS, min_size=1, max_size=3).map(" ".join)


@given(st.lists(st.tuples(CELLS, CELLS, CELLS, CELLS), min_size=1, max_size=3), st.integers(30, 120))
def test_no_word_is_broken_or_lost(rows, width):
    made = table(["x", "y"], ["z", "w"])
    for row in rows:
        made.add_row(*map(plain, row))
    Console(file=(file := io.StringIO()), width=width).print(made)
    shown = [word for word in file.getvalue().split() if word.rstrip(":") not in "xyzw"]
    assert sorted(shown) == sorted(word for row in rows for cell in row for word in cell.split())
    assert max(map(len, file.getvalue().splitlines())) <= width


@given(st.floats(1e-6, 1e9), st.floats(-7, 0), st.floats(0.2, 5))
def test_a_value_lies_strictly_within_its_rounded_interval(value, power, lean):
    half = value * 10**power
    shown, ends = with_interval(value, (value - half, value + lean * half))
    low, high = (float(end.replace(",", "")) for end in ends.split(" to "))
    assert low < float(shown.replace(",", "")) < high


def test_rows_that_say_nothing_are_dropped(folder):
    put("runs", "rows", spread(3))
    assert "STATISTIC" not in repr(measured("runs", "rows"))
    metrics = {"never": {"of": "truncated", "single_episode": "last"}}
    text = repr(rb.run({"store": "runs", "datasets": {"a": lottery(0.5, episodes=4)}, "metrics": metrics}))
    assert ("never" in text, "termination_rate" in text, "truncation_rate" in text) == (True, True, False)
