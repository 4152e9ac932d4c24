"""Chooses the default Q-model of one-step episodes, by each candidate's error on the half that it did not see.

The weights correct any model, so a model is there only to cut their noise. One that is too flexible adds to it.
"""

from collections.abc import Iterable

import numpy as np

from ....storage.batch import Floats, Ints
from ..spec import EstimateSpec, Unsupported
from .fqe import logged_values
from .ridge import fit_ridge, takes_features
from .sample import Sample, sample_steps
from .tabular import find_states
from .transitions import Fit, Transitions

_ROWS_A_CELL = 100  # With this many, the noise of a table widens an interval by about 1%.


def network_or_simpler(network: Fit, sample: Sample, spec: EstimateSpec) -> Fit:
    simpler = fit_ridge(sample, network["stats"], spec)
    return network if _error(logged_values(network["weights"], sample), sample) < simpler["report"]["loss"] else simpler


def table_or_simpler(table: Fit, rows: int, stream: Iterable[Transitions], spec: EstimateSpec) -> Fit:
    """The table remains the direct method's, since it alone can stand without weights. `stream` is read if need be."""
    tables, states = table["weights"]["far"], table["weights"]["states"]
    if len(states) * spec.actions * _ROWS_A_CELL <= rows:
        return table

    def observe(data: Transitions, steps: Ints, _: Ints) -> Sample:
        has_features = takes_features(data.features(np.arange(1)).shape[1], spec.actions)
        features = data.features(steps) if has_features else np.zeros((len(steps), 0), np.float32)
        return {"state": features, "key": data.states[steps]}

    try:
        sample = sample_steps(stream, spec.seed, observe, spec.sampling_weight)
    except Unsupported:
        return table
    simpler = fit_ridge(sample, table["stats"], spec)
    values = np.array(tables[:2])[1 - sample["half"], find_states(states, sample["key"]), sample["action"]]
    if not simpler["report"]["loss"] < _error(values, sample):
        return table
    report = table["report"] | {"for_correction": simpler["report"]["type"]}
    return Fit(weights=table["weights"] | simpler["weights"], report=report, stats=table["stats"])


def _error(values: Floats, sample: Sample) -> float:
    return float(np.average(np.square(sample["reward"] - values), weights=sample["size"]))
