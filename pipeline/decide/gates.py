"""Judges a run's results by the gates under `require`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ...storage.errors import InputError, suggest
from ...storage.manifest import Manifest, load_manifest
from ...storage.names import belongs, family, members, owners, parts_of
from ...tasks.batches.segments import By
from ...tasks.reducers import multi_episode
from ...tasks.statistics.intervals import TIGHTEST_AT, anytime_alpha
from ...tasks.statistics.passes import Pass
from ...tasks.statistics.scale import Interval
from ..job.metric_names import find_name, no_such_metric
from ..job.requirements import PREVIOUS, Requirement, Version, split_name
from ..results.outcomes import GateResult, StopResult
from ..results.sources import Sources
from ..results.summaries import Series, Summary
from .candidates import DECLINED, Roles
from .comparison import Comparer, Criterion
from .estimate_gates import on_estimates
from .evidence import missing_outcomes, objections
from .looks import FirstLooks
from .method_gates import on_mean, pooled_objections, scale_objections
from .overall import on_overall
from .result_tables import as_methods, divide_tables, final_rows, split_by_method
from .table_design import is_table
from .verdicts import NUMBER_ALONE, Measurement, beyond_reach
from .versions import changed_circumstance, last_passed, latest_episodes, new_episodes

_ALPHA = 0.05


@dataclass(frozen=True)
class Judge:
    """Of one run.

    Attributes:
        sources: Its datasets and estimates.
        summarize: Gives another version of a dataset this run's metrics.
        replay: Says how a dataset's environment now differs from that of an earlier version, if it does.
        splits: By estimate, its `by`.
        stops: How its stopping rules ended.
        is_waiting: Whether some files were left for a later round, so that a result may be absent.
    """

    sources: Sources
    summarize: Callable[[Manifest], Summary]
    replay: Callable[[Manifest], str | None]
    looks: FirstLooks
    splits: Mapping[str, Sequence[By]]
    stops: Sequence[StopResult] = ()
    is_waiting: bool = False

    def outcomes(self, gate: Requirement) -> Iterator[GateResult]:
        """One for each result that the gate names."""
        if gate.dataset is None:
            wanted = str(gate.estimate)
            found = list(on_estimates(self.sources, gate, self.splits[family(split_name(wanted)[0])]))
            is_answered = any(outcome.estimate or not outcome.passed for outcome in found)
            yield from found if is_answered else [self._no_result(wanted, list(self.sources.estimates))]
            return
        if isinstance(gate.gain_over, Version):
            yield from self._over_versions(gate.dataset, gate.gain_over.version, gate)
            return
        judge = self._by_method(gate.dataset, gate.gain_over)
        datasets = list(judge.sources.summaries)
        references = set(_others(datasets, gate))
        if not (names := [name for name in _named(datasets, gate.dataset) if name not in references]):
            yield self._no_result(gate.dataset, datasets)
        elif gate.overall:
            divide_tables(divided := self.sources.copy(), list(divided.manifests.values()), Roles())
            yield from (_upheld(*found) for found in on_overall(divided, self.stops, gate, self._alpha))
            return
        for name in names:
            if gate.gain_over is None:
                outcome = judge._on_metric(name, gate)
            else:
                outcome = judge._on_gain(name, gate.dataset, gate.gain_over, gate)
            yield outcome.replace(dataset=outcome.dataset and self._stored_name(name))

    def _by_method(self, *names: str | None) -> "Judge":
        """A judge for whom a table of several methods among these is a sweep of them. Their mean is no policy's."""
        manifests, summaries = dict(self.sources.manifests), dict(self.sources.summaries)
        for table in list(summaries):
            is_named = any(belongs(table, name) or belongs(name, table) for name in filter(None, names))
            if is_named and (methods := split_by_method(self.sources, manifests[table])):
                del summaries[table]
                manifests |= {each.name: each for each in methods}
                summaries |= {each.name: self.summarize(each) for each in methods}
        is_split = len(manifests) > len(self.sources.manifests)
        return replace(self, sources=Sources(self.sources.store, manifests, summaries)) if is_split else self

    def _stored_name(self, name: str) -> str:
        return next(owner for owner in reversed(owners(name)) if owner in self.sources.summaries)

    def _at_the_end(self, *names: str) -> tuple["Judge", str]:
        """A judge that has only the end of each training log among these, and words that say so."""
        ends = {name: end for name in names if (end := final_rows(self.sources, self.sources.manifests[name]))}
        if not ends:
            return self, ""
        summaries = {name: self.summarize(end) for name, end in ends.items()}
        sources = Sources(self.sources.store, self.sources.manifests | ends, self.sources.summaries | summaries)
        counts = " and ".join(f"{end.episodes:,} episodes of {name}" for name, end in ends.items())
        return replace(self, sources=sources), f"; only the end of training counts, which is {counts}"

    def _no_result(self, name: str, known: Sequence[str]) -> GateResult:
        if not self.is_waiting:
            raise InputError(f"there is no result for {name!r}. {suggest(name, known)}")
        return GateResult(check=f"{name} has a result", passed=False, found="its files may still be being written")

    def _alpha(self, question: str, manifests: Sequence[Manifest], count: int | None = None) -> float:
        """For a later look at `count` episodes it is smaller, unless a race has already seen to that.

        An interval over a few tasks or runs has no `count`. The strictness of a small sample would leave it endless.
        """
        is_allowed_for = all(each.layout.notes.get("stopped", {}).get("anytime") for each in manifests)
        is_later = self.looks.has_grown(question, manifests)
        if is_allowed_for or not is_later:
            return _ALPHA
        if count is None or any("tasks" in each.layout.notes for each in manifests):
            count = max(TIGHTEST_AT, *(each.episodes for each in manifests))
        return anytime_alpha(_ALPHA, count)

    def _on_metric(self, name: str, gate: Requirement) -> GateResult:
        judge, remark = self._at_the_end(name)
        outcome = judge._on_summary(name, gate)
        return outcome.replace(found=outcome.found + remark)

    def _on_summary(self, name: str, gate: Requirement) -> GateResult:
        manifest, summary = self.sources.manifests[name], self.sources.summaries[name]
        if (key := find_name(str(gate.metric), summary.metrics)) is None:
            raise no_such_metric(name, str(gate.metric), summary.metrics)
        if not isinstance(value := summary.metrics[key], int | float):
            passed, found = False, "it is not a single number"
        else:  # What a callback added may rest on any episode.
            series, how = summary.keyed.get(key) or (Series(metric=key, missing=summary.missing), "")
            by_runs = self._on_runs(manifest, series, gate) if how == "mean" else None
            passed, found = by_runs or self._on_number(manifest, series, how, value, gate)
        warnings = [doubt.text for doubt in self.sources.doubts(manifest)]
        check = f"{name}: {key} is {gate.bounds}"
        outcome = GateResult(check=check, passed=passed, found=found, warnings=warnings, dataset=name)
        return _upheld(outcome, objections(self.sources, [manifest]))

    def _on_runs(self, manifest: Manifest, series: Series, gate: Requirement) -> tuple[bool, str] | None:
        """A table's mean, with each of its runs and tasks counted once. None if it has no such mean."""
        if not is_table(manifest) or (sample := self.sources.one_sample(manifest, series)) is None:
            return None
        sources = self.sources.copy()
        sources.add(manifest, sources.summary(manifest), {series.name: sample.with_lacking_lost()}, None)
        sources, [own] = as_methods(sources, [manifest], series.name, Roles())
        if not own.is_method:
            return None
        comparer = Comparer(sources, [own], Criterion(series.name))
        alpha = _ALPHA if gate.judge == "value" else self._alpha(series.name, [manifest])
        passed, found = on_mean(comparer, gate, alpha, is_anytime=alpha != _ALPHA)
        if passed and (reasons := pooled_objections(comparer, gate, sample.value)):
            return False, f"{found}; but {reasons[0]}"
        return passed, found

    def _on_number(
        self, manifest: Manifest, series: Series, how: str, value: float, gate: Requirement
    ) -> tuple[bool, str]:
        summary, bounds, shown = self.sources.summaries[manifest.name], gate.bounds, f"{value:.6g}"
        better, by_value = summary.better(series.name), gate.judge == "value" or how in multi_episode.FACTS
        if multi_episode.is_tail_mean(how) and better is None and bounds.at_least is None:
            return (
                False,
                f"it is {shown}, but that is the lowest tail. For the highest, give the metric `better: lower`",
            )
        alpha = _ALPHA if by_value else self._alpha(series.name, [manifest], series.count)
        recorded = series.intervals.get(how)
        as_summarized = Measurement(Interval(value, recorded if recorded and None not in recorded else None), shown)
        has_gaps = _is_imported(manifest) and series.is_whole and series.count < manifest.episodes - manifest.unfinished
        is_enough = alpha == _ALPHA and not (series.missing or has_gaps)
        if is_enough and (verdict := as_summarized.verdict(bounds, by_value=by_value))[0]:
            return verdict  # No episode's value need be read.

        is_built_in = how in series.intervals or how in ("std", *multi_episode.FACTS)
        statistic = multi_episode.statistic(how, better) if is_built_in else None
        if statistic is None or (sample := self.sources.one_sample(manifest, series)) is None:
            if series.missing:
                return False, f"it is {shown}; but {missing_outcomes(series.missing)}"
            return Measurement(Interval(value), shown).verdict(bounds, by_value=by_value, advice=NUMBER_ALONE)
        sample = sample.with_lacking_lost() if has_gaps else sample  # An empty cell may hide any outcome.
        interval = sample.at_worst(lambda own: statistic(own, alpha))
        advice = None if by_value or Pass.named(how) else beyond_reach(sample, statistic, alpha, bounds)
        finding = Measurement(interval, shown, missing=sample.missing, is_anytime=alpha != _ALPHA)
        return finding.verdict(bounds, by_value=by_value, advice=advice)

    def _over_versions(self, wanted: str, version: int | str, gate: Requirement) -> Iterator[GateResult]:
        if not (names := members(self.sources.summaries, wanted)):
            yield self._no_result(wanted, list(self.sources.summaries))
        for name in names:
            yield from self._over_version(name, version, gate)

    def _over_version(self, name: str, version: int | str, gate: Requirement) -> list[GateResult]:
        store, current, summary = self.sources.store, self.sources.manifests[name], self.sources.summaries[name]
        is_previous = version == PREVIOUS
        earlier = last_passed(store, current, summary) if is_previous else load_manifest(store, name, int(version))
        if earlier is None or earlier.version == current.version:
            return [self._as_standard(current, gate, is_first=earlier is None)]
        remark = ""
        if newer := new_episodes(store, current, earlier):
            current, summary, earlier = newer, self.summarize(newer), latest_episodes(store, earlier, newer.episodes)
            remark = f"; the log's {newer.episodes:,} new episodes are set against the last {earlier.episodes:,} before"
        if not (changed := changed_circumstance(current, earlier)) and (difference := self.replay(earlier)):
            changed = f"the environment ({difference})"
        # As a member of the dataset, it gets the same metrics.
        earlier = replace(earlier, name=f"{name}/version={earlier.version}")
        both = Sources(
            store, {name: current, earlier.name: earlier}, {name: summary, earlier.name: self.summarize(earlier)}
        )
        judge = replace(self, sources=both)._by_method(name)
        own = [each for each in judge.sources.summaries if not belongs(each, earlier.name)]
        advice = f"To make this version the standard, run once with `gain_over: {{version: {current.version}}}`."
        if not all(judge._counterpart(each, name, earlier.name) for each in own):
            found = f"its methods are not those of version {earlier.version}. {advice}"
            check = _against_last_passed(name, gate)
            return [GateResult(check=check, passed=False, found=found, dataset=name, held_to=earlier.version)]
        reasons = [f"{changed} has changed since, so the gain may not be the policy's. {advice}"] if changed else []
        return [
            _upheld(outcome.replace(found=outcome.found + remark, dataset=name, held_to=earlier.version), reasons)
            for outcome in (judge._on_gain(each, name, earlier.name, gate) for each in own)
        ]

    def _as_standard(self, current: Manifest, gate: Requirement, *, is_first: bool) -> GateResult:
        """A version that has nothing to be measured against. Later ones are held to it, so it must bear that."""
        name = current.name
        _mean_named(self.sources, name, str(gate.metric))
        unmeasured = (
            f"{name} has no earlier version that passed, so nothing was compared. Keep the store from run to run."
        )
        unmeasured += " Each member of a sweep is held only to its own versions." if "/" in name else ""
        outcome = GateResult(
            check=_against_last_passed(name, gate),
            passed=True,
            found="this is its first version" if is_first else f"version {current.version} is accepted as the standard",
            warnings=[unmeasured] if is_first else [],
            dataset=name,
            held_to=0 if is_first else current.version,
        )
        return _upheld(outcome, objections(self.sources, [current]))

    def _counterpart(self, name: str, sweep: str, over: str) -> str | None:
        """If `over` is a sweep too, `name` is set against its member with the same captures."""
        if over in self.sources.summaries:
            return over
        if (same := over + name.removeprefix(sweep)) in self.sources.summaries:  # Spares a search for each member.
            return same
        wanted = parts_of(over) | (parts_of(name) - parts_of(sweep))
        return next((each for each in members(self.sources.summaries, family(over)) if parts_of(each) == wanted), None)

    def _on_gain(self, name: str, sweep: str, reference: str, gate: Requirement) -> GateResult:
        if (over := self._counterpart(name, sweep, reference)) is None:
            return self._no_result(reference + name.removeprefix(sweep), list(self.sources.summaries))
        judge, remark = self._at_the_end(over, name)
        outcome = judge._on_difference(name, over, gate)
        return outcome.replace(found=outcome.found + remark)

    def _on_difference(self, name: str, over: str, gate: Requirement) -> GateResult:
        sources, by_value = self.sources, gate.judge == "value"
        series = [_mean_named(sources, dataset, str(gate.metric)) for dataset in (over, name)]
        metric, manifests = series[1].name, [sources.manifests[each] for each in (over, name)]
        check = f"{name}: the gain in {metric} over {over} is {gate.bounds}"
        if empty := [each.name for each, own in zip(manifests, series, strict=True) if own.mean is None]:
            return GateResult(check=check, passed=False, found=f"{empty[0]} has no mean of it", dataset=name)
        roles = Roles(task=DECLINED if gate.assume else None)
        comparer = Comparer(*as_methods(sources, manifests, metric, roles), Criterion(metric))
        old, new = comparer.candidates
        count = None if old.is_method or new.is_method else min(own.count for own in series)
        alpha = _ALPHA if by_value else self._alpha(metric, manifests, count)
        passed, found = on_mean(comparer, gate, alpha, is_anytime=alpha != _ALPHA)
        outcome = GateResult(check=check, passed=passed, found=found, warnings=comparer.warnings(), dataset=name)
        reasons = [*comparer.objections(old, new, bounds=gate.bounds), *scale_objections(comparer)]
        if comparer.across:
            before, after = (sources.sample(each, metric).value for each in manifests)
            reasons += pooled_objections(comparer, gate, after - before, before)
        return _upheld(outcome, reasons)


def _named(datasets: Sequence[str], name: str) -> list[str]:
    """Its members, or else those that have all its captures, as `ppo/step=100` stands for each seed's."""
    if own := members(datasets, name):
        return own
    wanted = parts_of(name)
    return [each for each in members(datasets, family(name)) if wanted <= parts_of(each)]


def _others(datasets: Sequence[str], gate: Requirement) -> list[str]:
    """What a gain is over, where that is a part of the gated sweep."""
    is_part = isinstance(gate.gain_over, str) and not parts_of(gate.gain_over) <= parts_of(str(gate.dataset))
    return _named(datasets, str(gate.gain_over)) if is_part else []


def _against_last_passed(name: str, gate: Requirement) -> str:
    return f"{name}: the gain in {gate.metric} over its last version that passed is {gate.bounds}"


def _is_imported(manifest: Manifest) -> bool:
    return "import" in manifest.layout.notes


def _mean_named(sources: Sources, dataset: str, metric: str) -> Series:
    summary = sources.summaries[dataset]
    if (name := find_name(metric, summary.series)) is None:
        if find_name(metric, summary.metrics):
            raise InputError(f"a gain is between two means, and {metric!r} is not a mean.")
        raise no_such_metric(dataset, metric, summary.series)
    return summary.series[name]


def _upheld(outcome: GateResult, reasons: Sequence[str]) -> GateResult:
    if not (outcome.passed and reasons):
        return outcome
    return outcome.replace(passed=False, found=f"{outcome.found}; but a doubt withholds the decision: {reasons[0]}")
