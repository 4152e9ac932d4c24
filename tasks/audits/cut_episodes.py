"""Episodes that were still going on when the log was exported. The longer one is, the likelier it is to be cut."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ...storage.batch import Batch, Ints
from ...storage.doubts import NOTABLE_BIAS, Doubt, Spoils
from ...storage.layout import Layout, format_time
from ...storage.manifest import Manifest, Part
from ...storage.notes import Notes, noted
from .audit import Tally, clock_of, own_name, times


def unfinished_doubts(manifest: Manifest, waiting: int) -> Iterator[Doubt]:
    """The episodes that are `waiting` for a reward are left out for their age alone, which favors none."""
    if unfinished := manifest.unfinished - waiting:
        yield Doubt(
            "unfinished",
            f"{unfinished:,} of {manifest.episodes:,} episodes are unfinished. "
            "Metrics and estimates leave them out, which favors short episodes.",
            Spoils.CLOSE_DECISIONS,
        )


@dataclass(frozen=True)
class CutEpisodes:
    """`is_guessed` says that the log has no flags, so that every episode was taken to end at its last row."""

    codes: ClassVar = ("cut episodes",)

    clock: str | None
    is_guessed: bool

    @staticmethod
    def of(manifest: Manifest) -> "CutEpisodes | None":
        told, clock = manifest.layout.notes["import"], clock_of(manifest.layout)
        is_guessed = told.get("end_is_guessed", False) and clock is not None
        could_be_cut = is_guessed or manifest.unfinished > told.get("waiting", 0)
        has_steps = manifest.steps > manifest.episodes and not told.get("totals_only")
        return CutEpisodes(clock, is_guessed) if could_be_cut and has_steps else None

    @property
    def columns(self) -> list[str]:
        return [self.clock] if self.clock else []

    def tally(self, batch: Batch) -> Tally:
        """The lengths of the episodes that are over, and more about those that may not be."""
        time = times(batch, self.clock) if self.clock else np.full(batch.steps, np.nan)
        first, last = np.fmin.reduceat(time, batch.first_row), np.fmax.reduceat(time, batch.first_row)
        pauses = np.diff(time)[batch.time[1:] > 0]
        pauses = pauses[pauses > 0]
        pause = float(np.quantile(pauses, 0.9)) if len(pauses) else 0.0
        latest = float(np.fmax.reduce(last))
        is_open = ~batch.finished | (self.is_guessed & (latest - last < pause))
        each = {"length": batch.length, "first": first, "last": last, "is_unfinished": ~batch.finished}
        each["next_due"] = last + pause
        whole = {"ended": np.bincount(batch.length[~is_open]), "latest": latest}
        whole["starts"] = [float(np.fmin.reduce(first)), float(np.fmax.reduce(first))]
        return {name: values[is_open] for name, values in each.items()} | whole

    def judge(self, tallies: Sequence[Tally], parts: Sequence[Part]) -> Notes:
        layout, told = parts[0].layout, parts[0].layout.notes["import"]
        length, first, last, is_unfinished, next_due, starts = (
            np.concatenate([tally[name] for tally in tallies])
            for name in ("length", "first", "last", "is_unfinished", "next_due", "starts")
        )
        latest = told.get("latest", float(np.fmax.reduce([tally["latest"] for tally in tallies])))
        is_calendar = layout.time is not None or np.ptp(starts) > 0  # Otherwise each episode has its own clock.
        is_running = ~is_unfinished & (next_due > latest) & is_calendar
        per_second = layout.notes.get("times", {}).get(str(self.clock), 1)
        is_waiting = latest - last < told.get("wait", 0) * per_second
        is_left_out = is_unfinished & ~is_waiting
        is_cut = is_running | is_left_out

        size = max(length.max(initial=0) + 1, *(len(tally["ended"]) for tally in tallies))
        ended = np.bincount(length[~is_unfinished & ~is_running], minlength=size)
        for tally in tallies:
            ended[: len(tally["ended"])] += tally["ended"]
        # An unfinished episode went on after its last row. Of a running one, that is known only of the row before.
        outlived = np.bincount((length - is_running)[is_cut], minlength=size)
        counted = ended + np.bincount(length[is_running], minlength=size)
        notes: Notes = {} if np.isnan(latest) else {"import": {"latest": latest}}
        if is_cut.sum() < 2 or not _is_biased(counted, ended, outlived):  # Any log stops in one episode.
            return notes
        mature = float(np.fmin.reduce(first[is_cut]))
        advice = "Export the log again when more have ended."
        if is_calendar and mature > np.fmin.reduce(starts):
            advice = f"Use a subset of those that had time to end, with `{self._window(mature, layout)}`."
        share = f"{is_cut.sum():,} of {counted.sum() + is_left_out.sum():,} episodes"
        if is_running.any():
            text = (
                f"{share} were still active when the log ends. With no column of flags, each counts as whole, "
                f"which makes episodes look shorter than they are. {advice} If all did end, set `end: last_row`."
            )
        else:
            text = (
                f"{share} are cut off, and the rest are too short to stand for them. {advice} "
                "If the last row does end each, set `end: last_row`."
            )
        # Decisions can allow for episodes that are stored as unfinished, and not for those that look whole.
        return notes | noted([Doubt("cut episodes", text, Spoils.DECISIONS if is_running.any() else Spoils.ESTIMATES)])

    def _window(self, before: float, layout: Layout) -> str:
        clock = str(self.clock)
        if layout.time is None:
            return f"where: {{{own_name(clock)}: {{at_most: {before:.15g}, not: {before:.15g}}}}}"
        return f"window: {{to: {format_time(before // layout.notes['times'][clock])}}}"


def _is_biased(counted: Ints, ended: Ints, outlived: Ints) -> bool:
    """Whether the mean length of the `counted` episodes is notably below the true one. Each is a count by length."""
    lengths, count = np.arange(len(counted)), counted.sum()
    if count < 2:
        return False
    mean = counted @ lengths / count
    error = np.sqrt(counted @ (lengths - mean) ** 2 / (count - 1) / count)
    if not ended.any():
        return bool(error > 0)  # Episodes that all run for the whole log have a fixed horizon.
    return bool(mean_length(ended, outlived) - mean > NOTABLE_BIAS * error + 1e-9 * mean)


def mean_length(ended: Ints, outlived: Ints) -> float:
    """Kaplan and Meier's estimate, from how many episodes ended at each length, and how many were last seen past it.

    Those that outlive all others are taken to go on ending at the average rate.
    """
    at_risk = np.cumsum((ended + outlived)[::-1])[::-1]
    survival = np.cumprod(1 - ended / np.maximum(at_risk, 1))[at_risk > 0]
    steps_per_ending = at_risk[1:].sum() / ended.sum()
    return float(survival[:-1].sum() + survival[-1] * steps_per_ending)
