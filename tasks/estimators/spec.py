"""What an estimate asks, in the form that travels to a worker."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from itertools import pairwise
from typing import Literal

from ...storage.batch import Batch
from ...storage.spaces import Space
from ..batches.columns import stored_column
from ..batches.segments import By
from ..batches.units import Readable, Unit
from ..connectors.spec import Connected, ConnectorSpec
from ..policies.policy import PolicySpec
from ..usercode.code import Code

_FEW_ACTIONS, _MOST_CELLS = 64, 1 << 21


class Unsupported(Exception):
    """The data cannot support a model. The message says why, and what would help."""


@dataclass(frozen=True)
class Source:
    """One shard as an estimate sees it: after the connectors, which may leave no episodes.

    Attributes:
        has_waiting: Whether unfinished episodes may still get rewards, so that no model may learn from them.
    """

    episodes: Readable
    spaces: Mapping[str, Space]
    connectors: ConnectorSpec
    has_waiting: bool = False

    def connect(self, columns: Iterable[str | None]) -> Connected:
        batch = self.episodes.read(self.connectors.columns(map(stored_column, filter(None, columns))))
        if (self.connectors or self.has_waiting) and not batch.finished.all():
            batch = batch.select(batch.finished)  # A piece that cut them would make them look finished.
        return self.connectors.apply(batch)

    def read(self, columns: Iterable[str | None]) -> Batch:
        return self.connect(columns).batch


@dataclass(frozen=True)
class Target:
    """A policy to value: one that can be called, a column of its probabilities, one action, or a column of actions.

    With none of these it is the behavior policy itself. Its data then counts as having one action, so
    that a Q-model fitted to it is the behavior's V.
    """

    policy: PolicySpec | None = None
    prob_column: str | None = None
    action: str | float | None = None
    action_column: str | None = None

    @property
    def is_behavior(self) -> bool:
        return self == Target()

    @property
    def may_be_fitted(self) -> bool:
        """Whether it could have learned from data. One fixed action and the uniform policy cannot."""
        return self.action is None and (self.policy is None or self.policy.code is not None)


@dataclass(frozen=True)
class QModel:
    """How to fit Q, or the columns that hold it. The job's `q_model:` describes each field."""

    type: Literal["tabular", "linear", "neural", "columns", "regressor"] | None = None
    q_column: str | None = None
    v_column: str | None = None
    n_iters: int | None = None
    lr: float = 3e-3
    minibatch_size: int = 256
    polyak_coef: float = 1.0
    clip_grad_norm: float = 100.0
    min_loss_threshold: float = 0.0
    hidden_sizes: tuple[int, ...] = (64, 64)
    module: Code | None = None
    regressor: Code | None = None
    device: str = "cpu"


@dataclass(frozen=True)
class Plugin:
    """A user's estimator. `arrays` are those that its function takes, which are known once it has been loaded."""

    name: str
    code: Code
    arrays: tuple[str, ...] = ()


@dataclass(frozen=True)
class EstimateSpec:
    """All but the target and the data.

    Attributes:
        horizon: The task's time limit, if it is known before the episodes are read.
        guardrails: More columns to value as `reward` is, by the names that results give them.
        sampling_weight: The column that says how many episodes each stands for.
        range: The least and greatest discounted return that an episode can have.
        estimate_behavior: Fit the behavior's probabilities, in place of reading `log_prob`.
        classifier: The user's model for that fit.
        q_model: None if no Q is wanted.
        observed: Whether the data has observations.
        actions: The size of a Discrete action space, or 0.
        kernel: Whether the data suits the kernel estimator.
    """

    gamma: float
    bootstrap: bool = False
    horizon: int | None = None
    reward: str = "reward"
    guardrails: Mapping[str, str] = field(default_factory=dict)
    unit: Unit | None = None
    sampling_weight: str | None = None
    by: tuple[By, ...] = ()
    clip: float | None = None
    range: tuple[float, float] | None = None
    assume: tuple[str, ...] = ()
    estimate_behavior: bool = False
    classifier: Code | None = None
    q_model: QModel | None = None
    seed: int = 0
    observed: bool = True
    actions: int = 0
    kernel: bool = False
    plugins: tuple[Plugin, ...] = ()

    def by_reward(self) -> dict[str, "EstimateSpec"]:
        """This spec under "", and one for each guardrail under its name. The declared range is not theirs."""
        others = {name: replace(self, reward=column, range=None) for name, column in self.guardrails.items()}
        return {"": self, **others}

    @property
    def unit_column(self) -> str | None:
        return None if self.unit is None else self.unit.column

    @property
    def has_many_actions(self) -> bool:
        """If so, no probability of every action is kept for a whole shard: episodes are scored a few at a time."""
        return self.actions > _FEW_ACTIONS

    def blocks(self, batch: Batch) -> Iterator[Batch]:
        """The batch, in pieces of whole episodes if that is needed to bound the rows times the actions."""
        if not self.has_many_actions:
            yield batch
            return
        starts = batch.first_row.searchsorted(range(0, batch.steps, max(_MOST_CELLS // self.actions, 1)))
        for start, stop in pairwise(sorted({*starts.tolist(), len(batch)})):
            yield batch.select(slice(start, stop))

    @property
    def fits_q(self) -> bool:
        return self.q_model is not None and self.q_model.type != "columns"


def identity(value: object) -> object:
    """One of these records as JSON for a key, with the user's code replaced by its own key."""
    if isinstance(value, Code | PolicySpec | ConnectorSpec):
        return value.key
    if is_dataclass(value):
        return {part.name: identity(getattr(value, part.name)) for part in fields(value)}
    if isinstance(value, Mapping):
        return [[key, identity(item)] for key, item in value.items()]
    return [identity(item) for item in value] if isinstance(value, tuple | list) else value
