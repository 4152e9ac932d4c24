"""Named sets of metrics."""

from collections.abc import Mapping
from dataclasses import dataclass

from .metric import LENGTH, Metric

_SUMMARY = ("mean", "min", "max")


@dataclass(frozen=True)
class Preset:
    """`headline` gives, for each of its short names, the metric whose mean that is."""

    metrics: tuple[Metric, ...]
    headline: Mapping[str, str]


def _info(name: str, aggregator: str, *keys: str, combine: str | None = None) -> Metric:
    return Metric(name, tuple(f"info.{key}" for key in keys), aggregator, _SUMMARY, combine=combine)


def _own_names(scope: str, aggregator: str, *keys: str) -> tuple[Metric, ...]:
    return tuple(_info(f"{scope}/{key}", aggregator, key) for key in keys)


def _ranges(scope: str, *keys: str) -> tuple[Metric, ...]:
    return tuple(_info(f"{scope}/{key}_{how}", how, key) for key in keys for how in ("min", "mean", "max"))


# The metrics that driving simulators' training scripts log.
_DRIVING = Preset(
    (
        _info("PERFORMANCE/success_rate", "last", "arrive_dest"),
        _info("SAFETY/crash_rate", "last", "crash"),
        _info("SAFETY/out_of_road_rate", "last", "out_of_road"),
        _info("PERFORMANCE/max_step_rate", "last", "arrive_dest", "crash", "out_of_road", combine="none"),
        *_own_names("PERFORMANCE", "last", "route_completion"),
        *_ranges("PERFORMANCE", "step_reward"),
        *_own_names("SAFETY", "sum", "cost", "num_crash_vehicle", "num_crash_object", "num_crash_human", "num_on_line"),
        *_ranges("STATISTIC", "velocity", "lateral_dist", "steering", "acceleration"),
        *_own_names("STATISTIC", "last", "scenario_index", "scenario_difficulty", "track_length"),
        *_own_names("STATISTIC", "last", "curriculum_level", "curriculum_success", "curriculum_route_completion"),
        *_own_names("STATISTIC", "last", "num_stored_maps", "data_coverage"),
        *_own_names("DEBUG", "mean", "step_reward_lateral", "step_reward_heading", "step_reward_action_smooth"),
    ),
    {
        "success": "PERFORMANCE/success_rate",
        "out": "SAFETY/out_of_road_rate",
        "max_step": "PERFORMANCE/max_step_rate",
        "level": "STATISTIC/curriculum_level",
        "coverage": "STATISTIC/data_coverage",
        "length": LENGTH.name,
    },
)

PRESETS = {"driving": _DRIVING}
