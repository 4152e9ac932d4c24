"""What an estimate asks, in the form that travels to a worker."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Literal, Protocol

from ...storage.batch import Batch
from ...storage.spaces import Space
from ..connectors.spec import Connected, ConnectorSpec
from ..policies.policy import PolicySpec
from ..usercode.code import Code


class Unsupported(Exception):
    """The data cannot support a model. The message says why, and what would help."""


class Readable(Protocol):
    """Some episodes that can be read more than once, such as a manifest's `Part`."""

    def read(self, columns: Iterable[str] | None = None) -> Batch: ...


@dataclass(frozen=True)
class Source:
    """One shard as an estimate sees it: after the connectors, which may leave no episodes."""

    episodes: Readable
    spaces: Mapping[str, Space]
    connectors: ConnectorSpec

    def connect(self, columns: Iterable[str | None]) -> Connected:
        batch = self.episodes.read(self.connectors.columns(filter(None, columns)))
        if self.connectors and not batch.finished.all():
            batch = batch.select(batch.finished)  # A piece that cuts them would make them look finished.
        return self.connectors.apply(batch)

    def read(self, columns: Iterable[str | None]) -> Batch:
        return self.connect(columns).batch


@dataclass(frozen=True)
class Target:
    """A policy to value: one that can be called, or a column of its probabilities.

    With neither it is the behavior policy itself. Its data then counts as having one action, so
    that a Q-model fitted to it is the behavior's V.
    """

    policy: PolicySpec | None = None
    prob_column: str | None = None

    @property
    def is_behavior(self) -> bool:
        return self.policy is None and self.prob_column is None


@dataclass(frozen=True)
class QModel:
    """How to fit Q, or the columns that hold it. The job's `q_model:` describes each field."""

    type: Literal["tabular", "linear", "neural", "columns"] | None = None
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
        estimate_behavior: Fit the behavior's probabilities, in place of reading `log_prob`.
        q_model: None if no Q is wanted.
        observed: Whether the data has observations.
    """

    gamma: float
    bootstrap: bool = False
    horizon: int | None = None
    reward: str = "reward"
    unit: str | None = None
    clip: float | None = None
    estimate_behavior: bool = False
    q_model: QModel | None = None
    seed: int = 0
    observed: bool = True
    plugins: tuple[Plugin, ...] = ()

    @property
    def fits_q(self) -> bool:
        return self.q_model is not None and self.q_model.type != "columns"


def identity(value: object) -> object:
    """One of these records as JSON for a key, with the user's code replaced by its own key."""
    if isinstance(value, Code | PolicySpec | ConnectorSpec):
        return value.key
    if is_dataclass(value):
        return {field.name: identity(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return [[key, identity(item)] for key, item in value.items()]
    return [identity(item) for item in value] if isinstance(value, tuple | list) else value
