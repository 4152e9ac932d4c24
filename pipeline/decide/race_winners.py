"""After a race over a run's checkpoints, the winner stands for that run. Its last checkpoint may have been beaten."""

from collections.abc import Iterable
from dataclasses import replace

from ...storage.manifest import Manifest
from ...tasks.statistics.stopping import DECIDED
from ..results.comparisons import RacedRun
from ..results.history import current_stops
from ..results.outcomes import StopResult
from ..results.sources import Sources
from .candidates import Candidate, step_number, training_runs


class RaceWinners:
    """Keeps what it has put in place, for a table's caption and its warnings.

    A run that has no record yet gives its own `stops`.
    """

    def __init__(self, sources: Sources, metric: str, stops: Iterable[StopResult] | None = None) -> None:
        self._sources, self._metric = sources, metric
        if stops is None:
            stops = (stop for _, stop in current_stops(sources, sources.manifests))
        self._races = [stop for stop in stops if stop.is_race and stop.best]
        self._chosen: set[str] = set()
        self.raced: list[RacedRun] = []
        self.warnings: list[str] = []

    def in_place_of_last(self, candidate: Candidate) -> Candidate:
        """One race over several seeds picks a seed too. A method's mean must not rest on that, so it keeps the last."""
        chosen: dict[str, Manifest] = {}
        for run in training_runs(candidate.members, candidate.roles).values():
            names = {each.name for each in run}
            if not (race := next((own for own in self._races if own.best in names), None)) or not run[1:]:
                continue
            task = candidate.roles.of(run[0].tags).task or ""
            on_task = {each.name for each in candidate.members if each.tags.get(task) == run[0].tags.get(task)}
            rivals = set(race.finished) & on_task
            if not rivals <= names:
                self.warnings.append(
                    f"{race.best} led a race over several training runs. Each run still counts with its last "
                    "checkpoint, since a method is not as good as its best seed."
                )
            elif len(rivals) > 1:
                chosen[run[-1].name] = self._winner(race, next(each for each in run if each.name == race.best))
        if not chosen:
            return candidate
        tasks = {task: tuple(chosen.get(run.name, run) for run in runs) for task, runs in candidate.tasks.items()}
        steps = (step_number(run, candidate.roles.of(run.tags).step) for runs in tasks.values() for run in runs)
        checkpoints = tuple(sorted({step for step in steps if step is not None}))
        return replace(candidate, tasks=tasks, checkpoints=checkpoints, is_pinned=True)

    def objections(self, candidate: Candidate) -> list[str]:
        """Why its value can pass no gate."""
        names = {run.name for run in candidate.manifests}
        return [_too_good(run.leader) for run in self.raced if run.fresh is None and run.leader in names]

    def takes_a_last_checkpoint(self, candidate: Candidate) -> bool:
        runs = candidate.manifests
        return len(candidate.members) > len(runs) and any(run.name not in self._chosen for run in runs)

    def _winner(self, race: StopResult, leader: Manifest) -> Manifest:
        fresh = self._sources.manifests.get(race.confirmed.dataset) if race.confirmed else None
        if fresh is None or self._metric not in self._sources.samples(fresh):
            fresh = None
            self.warnings.append(_too_good(leader.name))
        count = fresh.episodes if fresh else None
        self.raced.append(RacedRun(leader=leader.name, has_won=race.outcome == DECIDED, fresh=count))
        self._chosen.add((fresh or leader).name)
        return replace(fresh, tags=leader.tags) if fresh else leader


def _too_good(leader: str) -> str:
    return f"The mean of {leader} is likely too good, since it was picked for that. `confirm` measures it afresh."
