"""Fits an estimate to the columns that a dataset has, before any of it is read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ...storage.batch import dimension
from ...storage.errors import InputError, suggest
from ...storage.layout import Layout
from ...storage.logs.ingest.roles import fold
from .request import Request
from .shards import BEHAVIOR, NO_PROBABILITIES
from .spec import EstimateSpec, Target

# Where an import stores the column that it took for a role.
_STORED = {"episode": "episode.id", "obs": "obs", "action": "action", "reward": "reward"}
_ONE_PROBABILITY = (
    "a Q-model needs the target's probability of every action, and prob_column has only the logged one's. "
    "Give the target as a policy, or give q_model a q_column and a v_column."
)
_NO_OBSERVATIONS = "a Q-model needs observations, and this dataset has none. Give q_model a q_column and a v_column."


@dataclass(frozen=True)
class BoundSpec:
    """An estimate that the data can support, with columns under their stored names.

    Attributes:
        fitted: The targets that get a Q-model. With `truncation: bootstrap`, the behavior is one.
    """

    spec: EstimateSpec
    targets: Mapping[str, Target]
    fitted: Mapping[str, Target]
    request: Request


def bind(
    spec: EstimateSpec, targets: Mapping[str, Target], request: Request, layout: Layout, *, one_step: bool
) -> BoundSpec:
    """Refuse what the layout rules out. `one_step` says that every episode has a single step."""
    settings = spec.q_model if request.wants_model(spec) else None
    if settings is not None and settings.q_column and settings.v_column:
        q_column = _numbers(layout, settings.q_column, "q_model.q_column")
        settings = replace(
            settings, q_column=q_column, v_column=_numbers(layout, settings.v_column, "q_model.v_column")
        )
    spec = replace(
        spec,
        reward=_numbers(layout, spec.reward, "reward"),
        unit=spec.unit and _column(layout, spec.unit, "unit"),
        horizon=spec.horizon or layout.notes.get("limits", {}).get("max_steps"),
        q_model=settings,
        observed="obs" in layout.spaces,
    )
    if "action" not in layout.spaces and (spec.estimate_behavior or any(t.policy for t in targets.values())):
        raise InputError("this dataset has no actions, so no policy can be scored on it.")

    resolved, unmodelled = dict(targets), {}
    for name, target in targets.items():
        if target.prob_column is not None:
            every = (layout.spaces["action"]["n"],) if "n" in layout.spaces.get("action", {}) else ()
            resolved[name] = Target(prob_column=(column := _numbers(layout, target.prob_column, "prob_column", every)))
            if spec.fits_q and not layout.columns[column].shape:
                unmodelled[name] = _ONE_PROBABILITY
        if spec.fits_q and "obs" not in layout.spaces and not one_step:
            unmodelled.setdefault(name, _NO_OBSERVATIONS)
        weighable = "log_prob" in layout.columns or spec.estimate_behavior
        request.skipped(None if weighable else NO_PROBABILITIES, unmodelled.get(name), spec)

    fitted = {name: target for name, target in resolved.items() if spec.fits_q and name not in unmodelled}
    if spec.fits_q and not fitted:
        spec = replace(spec, q_model=None)
    fitted |= {BEHAVIOR: Target()} if spec.bootstrap else {}
    return BoundSpec(spec, resolved, fitted, replace(request, unmodelled=unmodelled))


def _column(layout: Layout, name: str, key: str, shape: tuple[int, ...] = ()) -> str:
    """The stored name of a column that holds one value a row, or else `shape` of them."""
    known = [column for column in layout.columns if not column.startswith("has.") and dimension(column) != "report"]
    spellings = name, f"info.{name}", f"episode.{name}", f"obs.{name}"
    exact = [spelling for spelling in spellings if spelling in known]
    alike = [column for column in known if fold(column) in map(fold, spellings)]
    roles = layout.notes.get("import", {}).get("columns", {})
    alike = alike or [own for role, own in _STORED.items() if own in known and fold(roles.get(role, "")) == fold(name)]
    if not exact and len(alike) != 1:
        raise InputError(f"{key}: the dataset has no column {name!r}. {suggest(name, known)}")
    found = (exact or alike)[0]
    if layout.columns[found].shape not in ((), shape):
        raise InputError(f"{key}: {found} must hold one value in each row, but it is {layout.columns[found]}.")
    return found


def _numbers(layout: Layout, name: str, key: str, shape: tuple[int, ...] = ()) -> str:
    found = _column(layout, name, key, shape)
    if layout.columns[found].is_text or dimension(found) != "step":
        fault = "holds text" if layout.columns[found].is_text else "has a value for each episode"
        raise InputError(f"{key}: {found} {fault}, and a number for each step is needed.")
    return found
