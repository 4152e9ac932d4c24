"""A report and a comparison on a million stored episodes, beside those on ten thousand."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import Row, measure_process, report

import rollbook as rb

SMALL, LARGE = 10_000, 1_000_000


def make_store(path: Path, episodes: int) -> None:
    """Two CartPole policies, with half of the episodes each."""
    common = {"env": "CartPole-v1", "policy": "random", "vectorization": "native", "episodes": episodes // 2}
    rb.run({"datasets": {"a": common, "b": common | {"seed": 1}}}, store=path)


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder, sizes = Path(name), (SMALL, LARGE)
        for episodes in sizes:
            make_store(folder / str(episodes), episodes)
        commands = {"report": lambda n: ("-o", f"{n}.html"), "compare": lambda n: ("a", "b")}
        for command, rest in commands.items():
            rounds = [
                [measure_process("-m", "rollbook", command, n, *rest(n), cwd=name)[1] for n in sizes] for _ in range(3)
            ]
            ratios, note = tuple(large / small for small, large in rounds), "{1:.1f} and {0:.1f} CPU seconds"
            work = f"`{command}` on {LARGE:,} episodes"
            yield Row(work, f"on {SMALL:,}", ratios, at_most=3, note=note.format(*rounds[-1]))
        megabytes = (folder / f"{LARGE}.html").stat().st_size / 1e6
        yield Row("That report's size", "10 MB", (megabytes / 10,), at_most=1, note=f"{megabytes:.2f} MB")


if __name__ == "__main__":
    report(rows)
