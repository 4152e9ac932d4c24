"""Stopping rules played on arrays, with no simulator."""

import numpy as np

from rollbook.tasks.statistics.sample import Sample
from rollbook.tasks.statistics.scale import Scale


def sample(values, limits=None, *, paired=True):
    """If `paired`, its episodes begin as those of any other such sample. A NaN is a missing outcome."""
    values = np.asarray(values, dtype=float)
    return Sample(values, Scale(limits), starts=np.arange(len(values)) if paired else None, lost=np.isnan(values))


def play(rule, values, limits=None):
    """Run a rule on each candidate's [episode] values. Returns the episodes that each used."""
    while wanted := rule.wanted():
        rule.look({name: sample(values[name][:count], limits) for name, count in wanted.items()})
    return rule.episodes
