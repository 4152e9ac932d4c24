"""The finalize step: from one target's tally to its estimates, intervals and verdicts."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from . import verdict
from .diagnostics import describe_support, describe_weights
from .episode_stats import horizon_of
from .folds import fold_groups, leave_outs
from .intervals import Replicates
from .q_models.transitions import Fit
from .spec import MODELLED, EstimateSpec
from .sums import Tally, Weighted, moments_of
from .weighting import self_normalized

# Best first. A model that weights have corrected comes before one that they have not.
PREFERENCE = ("sndr", "dr", "dm", "snpdis", "pdis", "sntis", "tis")

# Stored log-probabilities are rounded, so a target that is the behavior must not seem to differ from it.
_ROUNDING = 1e-7
_GIVEN = {"type": "columns", "loss": None, "converged": True}


@dataclass(frozen=True)
class Finding:
    """An estimate, and the reasons not to believe it."""

    estimate: Replicates
    reasons: tuple[str, ...]


class Conclusion:
    """All that one tally supports. `findings` has each estimator that can be computed from it."""

    def __init__(self, sums: Tally, fit: Fit | None, spec: EstimateSpec) -> None:
        self.sums, self.fit, self.spec = sums, fit, spec
        self.episodes = int(sums["counts"].sum())
        self.report: dict[str, Any] | None = fit["report"] if fit else _GIVEN if "dm" in sums["totals"] else None
        self.behavior = self._mean("behavior")
        self.diagnostics: dict[str, Any] | None = None
        self.findings = {} if sums["weighted"] is None else self._weighted(sums["weighted"])
        if "sndr" in self.findings:
            self._doubt_weights()
        if self.report is not None:
            self.findings["dm"] = self._direct()
        if spec.bootstrap and sums["weighted"] is not None and self.report is not None:
            self._doubt_tails(sums["weighted"])

    @property
    def _all_or_nothing(self) -> bool:
        """Whether every return is 0 or one other value. Only then is the variance as great as the range allows."""
        returns = moments_of(self.sums, "behavior")
        widest = (returns.mean - returns.low) * (returns.high - returns.mean)
        return bool(0 in (returns.low, returns.high) and returns.scatter / returns.count > widest * (1 - 1e-9) > 0)

    def _against_table(self) -> list[str] | None:
        """The reasons why the model cannot stand alone; None if it is no table."""
        if self.report is None or self.report["type"] != "tabular":
            return None
        facts = self.report, self.sums["stats"], self.spec, self.episodes
        return list(verdict.about_table(*facts, all_or_nothing=self._all_or_nothing))

    def _mean(self, term: str) -> Replicates:
        return Replicates.mean(self.sums["totals"][term], self.sums["counts"])

    def _judge(self, name: str, estimate: Replicates, reasons: list[str]) -> Finding:
        reasons = [*verdict.about_sample(self.sums["counts"], self.spec), *reasons]
        if name in MODELLED and self.report is not None:
            reasons += verdict.about_fit(self.report)
        # Where the data is at fault already, an impossible value is only a symptom.
        reasons = reasons or list(verdict.about_value(estimate, self.sums["stats"], self.spec))
        return Finding(replace(estimate, doubt=math.hypot(estimate.doubt, _ROUNDING * estimate.value)), tuple(reasons))

    def _weighted(self, weighted: Weighted) -> dict[str, Finding]:
        counts = self.sums["counts"]
        per_step = self_normalized(weighted["live"], weighted["ended"], self.spec.gamma)
        weight, paid, _ = (leave_outs(sums[:, 0]) for sums in weighted["whole"]["sums"])
        estimates = {
            "tis": self._mean("tis"),
            "pdis": self._mean("pdis"),
            "sntis": Replicates.of(paid / weight, counts),
            "snpdis": Replicates.of(per_step[0], counts),
        }
        if self.report is not None:
            estimates |= {"dr": self._mean("dr"), "sndr": Replicates.of(per_step[1], counts).plus(self._mean("start"))}

        whole, faded = (
            describe_weights(w) | self._support(weighted) for w in (weighted["last"], weighted["discounted"])
        )
        self.diagnostics = whole | {"per_decision_sample_size": faded["effective_sample_size"]}

        def reasons(name: str) -> list[str]:
            found = whole if name in ("tis", "sntis") else faded
            return list(verdict.about_weights(found, self.episodes, all_or_nothing=self._all_or_nothing))

        return {name: self._judge(name, estimate, reasons(name)) for name, estimate in estimates.items()}

    def _support(self, weighted: Weighted) -> dict[str, float | None]:
        if weighted["support"] is None or weighted["actions"] is None:
            return {"outside_support": None, "thin_support": None}
        outside, thin = describe_support(weighted["support"], self.episodes)
        if weighted["knows_behavior"]:
            return {"outside_support": outside, "thin_support": thin}
        # Without the behavior's other probabilities, only actions that the data never holds can be found.
        wanted, logged = weighted["actions"]
        return {"outside_support": outside or None, "thin_support": wanted[logged == 0].sum() / self.episodes or None}

    def _doubt_weights(self) -> None:
        """Wrong probabilities spoil every weighted estimate, but for those that correct a table which stands alone."""
        plain, corrected = self.findings["snpdis"], self.findings["sndr"]
        if plain.reasons or corrected.reasons:
            return
        reasons = tuple(verdict.mismatch(plain.estimate, corrected.estimate))
        spared = MODELLED if self._against_table() == [] else ()
        for name, found in self.findings.items():
            if name not in spared:
                self.findings[name] = replace(found, reasons=found.reasons + reasons)

    def _direct(self) -> Finding:
        """A table with data wherever the target goes stands alone. Any other model needs SNDR to confirm it."""
        estimate, check = self._mean("dm"), self.findings.get("sndr")
        reasons = [verdict.unconfirmed(has_weights=check is not None)]
        if self.fit is not None and self.fit["shifts"] is not None:
            estimate = replace(estimate, shifts=estimate.shifts + self.fit["shifts"])
            reasons = self._against_table() or []
        elif self.fit is not None:
            # The two halves' models differ by the part of their error that is noise.
            even, odd = fold_groups(self.sums["totals"]["start"], 2) / fold_groups(self.sums["counts"], 2)
            estimate = replace(estimate, doubt=abs(even - odd) / 2)
        if check is None or check.reasons:
            return self._judge("dm", estimate, reasons)
        if not reasons and not any(verdict.contradiction(estimate, check.estimate, "sndr", 1e-3)):
            return self._judge("dm", estimate, [])
        # All that is known of the model's error is its distance from SNDR, and SNDR's own noise.
        bounded = replace(check.estimate, value=estimate.value, doubt=abs(estimate.value - check.estimate.value))
        return self._judge("dm", bounded, list(verdict.contradiction(estimate, check.estimate, "sndr", 0.05)))

    def _doubt_tails(self, weighted: Weighted) -> None:
        """No weight corrects the value that is added at a truncation, so there the model must stand alone."""
        weight, _, tail = weighted["whole"]["sums"].sum(axis=(1, 2))
        if not (share := tail / weight) > 0:
            return
        sound = self._against_table() == []
        doubt = share * (self.findings["dm"].estimate.stderr if sound else abs(self.findings["dm"].estimate.value) / 4)
        reason = (
            f"With truncation: bootstrap, {share:.0%} of the discounted future lies past the end of the episodes, "
            "where nothing confirms the model. Collect longer episodes, or use truncation: stop."
        )
        for name, found in self.findings.items():
            if name != "dm" or not sound:
                estimate = replace(found.estimate, doubt=math.hypot(found.estimate.doubt, doubt))
                self.findings[name] = Finding(estimate, found.reasons + (reason,) * bool(share > 0.05 and not sound))

    def entry(self, name: str, confidence: float) -> dict[str, Any]:
        """One estimator's part of a result."""
        found, behavior = self.findings[name], self.behavior.value
        estimate, delta = found.estimate, found.estimate.plus(self.behavior, -1)
        spread = self._std(name) if name in self.sums["moments"] else estimate.stderr * math.sqrt(self.episodes)
        return {
            "v_target": estimate.value,
            "v_target_std": spread,
            "v_behavior": behavior,
            "v_behavior_std": self._std("behavior"),
            "v_delta": delta.value,
            "v_gain": estimate.value / behavior if behavior > 0 else None,
            "stderr": estimate.stderr,
            "interval": estimate.interval(confidence),
            "delta_stderr": delta.stderr,
            "delta_interval": delta.interval(confidence),
            "verdict": "unreliable" if found.reasons else "trusted",
            "reasons": list(found.reasons),
            "biased": name != "dm" and self.spec.clip is not None,
            "behavior": None if name == "dm" else "estimated" if self.spec.estimate_behavior else "logged",
        }

    def _std(self, term: str) -> float:
        return float(np.sqrt(moments_of(self.sums, term).scatter / self.episodes))

    @property
    def horizon(self) -> int | None:
        return horizon_of(self.sums["stats"], self.spec)
