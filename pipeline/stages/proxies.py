"""Adjusts a summary's means by their proxies, once the cheap datasets have been summarized too."""

from collections.abc import Mapping

import numpy as np

from ...storage.doubts import Doubt, Spoils
from ...storage.errors import InputError, suggest
from ...storage.manifest import Manifest
from ...storage.store import Store
from ...tasks.reducers.multi_episode import PLAIN_MEAN
from ...tasks.reducers.proxies import Matching, ProxySource, match
from ...tasks.reducers.stored import load_samples
from ...tasks.statistics.proxies import correlation
from ...tasks.statistics.sample import Sample
from ...tasks.support.strict_json import strict_json
from ..job.metrics import MetricSection
from ..results.sources import Sources
from ..results.summaries import ProxyWorth, Summary


def with_proxies(name: str, sections: Mapping[str, MetricSection], sources: Sources) -> Summary:
    """The summary of the dataset `name`. `sections` are the job's metrics."""
    store, manifests, summaries = sources.store, sources.manifests, sources.summaries
    summary = summaries[name]
    for key, section in sections.items():
        if section.proxy is None or (cheap := section.proxy_for(name, summaries)) is None:
            continue
        metric, where = section.full_name(key), f"metrics.{key}.proxy"
        if cheap not in summaries:
            raise InputError(f"{where}: {name} needs {cheap}, which has no result. {suggest(cheap, summaries)}")
        located = {part: (summaries[cheap].episode_values or {})[part] for part in ("key", "metrics")}
        source = ProxySource(dataset=cheap, version=manifests[cheap].version, key=section.proxy.key, located=located)
        try:
            summary = _adjusted(summary, metric, store, manifests[name], manifests[cheap], source)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
    return summary


def _adjusted(
    summary: Summary, metric: str, store: Store, costly: Manifest, cheap: Manifest, source: ProxySource
) -> Summary:
    sample = load_samples(store, costly, summary.episode_values, {metric: [metric]}).get(metric)
    if sample is None or np.isinf(sample.values).any():
        raise InputError(f"a proxy needs one finite number an episode, and {metric} of {costly.name} is not that.")
    if not len(sample.present):
        return summary
    matching = match(store, sample, costly, cheap, metric, source)
    mean, plain, series = matching.sample.mean(), matching.sample.unadjusted.mean(), summary.series[metric]
    fields = {
        "results": series.results | {"mean": mean.value, PLAIN_MEAN: plain.value},
        "intervals": series.intervals | {"mean": mean.ends, PLAIN_MEAN: plain.ends},
        "stderr": mean.stderr,
    }
    series = series.replace(**strict_json(fields), proxy=_worth(matching, source))
    located = dict(summary.episode_values or {})
    located["proxies"] = located.get("proxies", {}) | {metric: source}
    doubts = [_picked(costly, metric, matching, source)] if matching.looks_picked else []
    return summary.replace(
        series=summary.series | {metric: series}, doubts=[*summary.doubts, *doubts], episode_values=located
    )


def _worth(matching: Matching, source: ProxySource) -> ProxyWorth:
    sample = matching.sample
    is_pair = ~np.isnan(sample.values + matching.proxies)
    pairs, proxies = sample.unadjusted.select(is_pair), matching.proxies[is_pair]
    places = np.arange(len(pairs))
    own, theirs = (Sample(values, units=pairs.units, starts=places) for values in (pairs.values, proxies))
    bias = theirs.minus(own) if len(pairs) else None
    adjusted, plain = sample.mean().ends, sample.unadjusted.mean().ends
    narrowing = (plain[1] - plain[0]) / (adjusted[1] - adjusted[0]) if adjusted and plain else 1.0
    fields = {
        "matched": len(pairs),
        "correlation": correlation(pairs.values, proxies) if len(pairs) else 0.0,
        "used": sample.is_adjusted,
        "worth": round(len(sample.present) * (narrowing**2 - 1)),
        "bias": bias and bias.value,
        "bias_interval": bias and bias.ends,
    }
    return ProxyWorth(dataset=source["dataset"], key=source["key"], **strict_json(fields))


def _picked(costly: Manifest, metric: str, matching: Matching, source: ProxySource) -> Doubt:
    cheap, key = source["dataset"], source["key"]
    text = (
        f"the {key} values of {costly.name} do not look like a random draw from those of {cheap}. There, they give "
        f"{metric} a mean of {np.nanmean(matching.proxies):.4g}, and all give {matching.population.mean():.4g}. So no "
        f"mean here stands for all of {cheap}. Draw them at random, or remove `proxy` to judge only those that "
        "were tried."
    )
    return Doubt("picked episodes", text, Spoils.DECISIONS)
