"""Logs whose failures have a known cause."""

import numpy as np

from rollbook.tasks.statistics.failure_rules import Cases, find_rules, held_out
from rollbook.tasks.statistics.sample import Sample


def rules_for(features, failed, units=None, weights=None):
    cases = Cases(features, Sample(np.asarray(failed, float), units=units, weights=weights))
    judged = held_out(cases)
    return find_rules(cases.select(~judged), cases.select(judged), 0.05)


def features_in(rules):
    return [sorted({each.feature for each in rule}) for rule in rules]
