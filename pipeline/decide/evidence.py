"""The one rule for gates, races, comparisons and rankings: a doubt that spoils withholds the decision."""

from collections.abc import Iterable

from ...storage.doubts import Doubt, Spoils
from ...storage.manifest import Manifest
from ...storage.names import family
from ...tasks.statistics.stopping import UNDECIDED
from ..results.outcomes import StopResult
from ..results.sources import Sources
from ..words import counted

_MOST_NAMED = 3


def named_doubts(sources: Sources, manifests: Iterable[Manifest], unit: str | bool | None = None) -> list[Doubt]:
    """Each after its dataset's name, or once after that of a table or sweep whose members share it.

    A decision with a `unit` of its own does allow for episodes that are alike.
    """
    names: dict[tuple[str, Doubt], list[str]] = {}
    for manifest in manifests:
        for doubt in sources.doubts(manifest):
            names.setdefault((family(manifest.name), doubt), []).append(manifest.name)
    return [
        Doubt(doubt.code, f"{name}: {doubt.text}", doubt.spoils)
        for (whole, doubt), own in names.items()
        if not (unit is not None and doubt.code == "clustered")
        for name in (own if len(own) <= _MOST_NAMED else [whole])
    ]


def objections(sources: Sources, manifests: Iterable[Manifest], unit: str | bool | None = None) -> list[str]:
    """Why these datasets can bear no decision. Empty if they can."""
    return [doubt.text for doubt in named_doubts(sources, manifests, unit) if doubt.spoils == Spoils.DECISIONS]


def missing_outcomes(count: int, detail: str = "") -> str:
    """Why a decision that the other episodes would bear is withheld."""
    return (
        f"{counted(count, 'episode')} gave no outcome, as one does that fails, gives NaN or is cut off. That could "
        f"change the answer. {detail}Mend the cause, or give such episodes a value of their own"
    )


def upheld(stop: StopResult, sources: Sources) -> StopResult:
    """A rule's result, once its candidates' doubts are known."""
    reasons = objections(sources, (sources.manifests[name] for name in stop.finished if name in sources.manifests))
    return stop.replace(outcome=UNDECIDED, best=None, withheld=reasons) if reasons else stop
