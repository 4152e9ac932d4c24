"""Which audits a dataset gets, and how their findings join its notes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ...storage.manifest import Manifest, Part
from ...storage.notes import Notes, merged
from .audit import Audit, Tally
from .codes import MissingCodes
from .copies import Copies
from .currencies import Currencies
from .cut_episodes import CutEpisodes
from .repeated_decisions import RepeatedDecisions
from .retries import Retries
from .shares import Shares
from .untracked import Untracked
from .weights import ChancesAsWeights, UnusedWeights

# A subset is audited anew by these, since a window may leave the fault out. It has its parent's copies.
_OF_SUBSETS = (Shares, CutEpisodes, UnusedWeights, RepeatedDecisions, MissingCodes, Currencies, Retries, Untracked)
SUBSET_CODES = tuple(code for kind in _OF_SUBSETS for code in kind.codes)


def audits_of(manifest: Manifest) -> list[Audit]:
    if "import" not in manifest.layout.notes:
        return []
    kinds = _OF_SUBSETS if "subset" in manifest.recipe else (*_OF_SUBSETS, Copies, ChancesAsWeights)
    return [audit for kind in kinds if (audit := kind.of(manifest)) is not None]


def tally_shard(audit: Audit, part: Part) -> Tally:
    return audit.tally(part.read(audit.columns))


def judge_shards(audit: Audit, parts: Sequence[Part], *tallies: Tally) -> Notes:
    return audit.judge(tallies, parts)


def with_findings(manifest: Manifest, findings: Iterable[Notes]) -> Manifest:
    findings = list(findings)
    if any("copied rows" in notes.get("warnings", {}) for notes in (manifest.layout.notes, *findings)):
        # Exact copies repeat decisions too, and have their own remedy.
        findings = [notes for notes in findings if RepeatedDecisions.codes[0] not in notes.get("warnings", {})]
    return replace(manifest, layout=replace(manifest.layout, notes=merged(manifest.layout.notes, *findings)))
