"""The progress bar."""

import threading
import time
from typing import Any

_PATIENCE_SECONDS = 2.0


class Progress:
    """Episodes done, steps a second and time left, on stderr. Appears once episodes are expected."""

    def __init__(self, enabled: bool) -> None:
        self._enabled, self._lock = enabled, threading.Lock()
        self._is_watched, self._other_began = enabled, 0.0
        self._bar: Any = None
        self._spinner: Any = None
        self.expected = self.episodes = self.steps = 0
        self._began = self._drawn = 0.0

    def expect(self, episodes: int) -> None:
        self.expected += episodes

    def advance(self, episodes: int, steps: int) -> None:
        """Safe to call from any thread, as often as once a step."""
        if not steps:
            self._show_other_work()
            return
        with self._lock:
            self._stop_spinner()
            self.episodes += episodes
            self.steps += steps
            if self._enabled and time.monotonic() - self._drawn > 0.1:
                self._draw()

    def _show_other_work(self) -> None:
        """Work that makes no steps, such as a fit, has no known length. Once it has gone on a while, show its time."""
        if not self._is_watched or self._bar is not None or self._spinner is not None:
            return
        with self._lock:
            self._other_began = self._other_began or time.monotonic()
            if self._spinner is None and time.monotonic() - self._other_began > _PATIENCE_SECONDS:
                from rich import progress
                from rich.console import Console

                columns = progress.SpinnerColumn(), "{task.description}", progress.TimeElapsedColumn()
                self._spinner = progress.Progress(
                    *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, refresh_per_second=4
                )
                self._spinner.add_task("computing")
                self._spinner.start()

    def _stop_spinner(self) -> None:
        if self._spinner is not None:
            self._spinner.stop()
        self._spinner, self._other_began = None, 0.0

    def close(self) -> None:
        with self._lock:
            self._stop_spinner()
            if self._bar is not None:
                self._draw()
                self._bar.stop()
            self._bar, self._enabled = None, False

    def _draw(self) -> None:
        self._drawn = time.monotonic()
        if self._bar is None:
            from rich import progress
            from rich.console import Console

            columns = progress.BarColumn(), "{task.completed:,.0f} of {task.total:,.0f} episodes", "{task.description}"
            left = progress.TimeRemainingColumn(compact=True), "left"
            self._bar = progress.Progress(
                *columns, *left, console=Console(stderr=True), redirect_stdout=False, refresh_per_second=4
            )
            self._bar.add_task("")
            self._bar.start()
            self._began = self._drawn
        seconds = self._drawn - self._began
        rate = f"{self.steps / seconds:,.0f} steps/s" if seconds else ""
        # A retried task reports its episodes twice.
        self._bar.update(
            0,
            total=self.expected or self.episodes,
            completed=min(self.episodes, self.expected or self.episodes),
            description=rate,
        )
