"""Pieces that copy the episodes' columns into the batch, a row for each step."""

from dataclasses import dataclass
from typing import Any

from ...storage.errors import InputError
from ..batches.episode_list import Episodes
from ..batches.views import ViewRequirement, Views, training_views, views_of

# In `shared_data`: the view behind each of the batch's keys, for pieces that rearrange rows.
VIEWS = "rollbook.views"


@dataclass
class AddViews:
    """Adds each view under its key. By default they are the `rl_module`'s views for training."""

    views: Views | None = None

    def __call__(
        self, *, episodes: Episodes, batch: dict[str, Any], shared_data: dict[str, Any], rl_module: Any = None
    ) -> dict[str, Any]:
        if (views := views_of(rl_module if self.views is None else self, is_training=True)) is None:
            raise InputError("AddViews needs views: give it some, or pass an rl_module that has some.")
        shared_data.setdefault(VIEWS, {}).update(views)
        batch.update(training_views(views, episodes.data))
        return batch


class AddObservations(AddViews):
    """Adds `obs`."""

    def __init__(self) -> None:
        super().__init__({"obs": ViewRequirement()})


class AddNextObservations(AddViews):
    """Adds `next_obs`, which on an episode's last step is its final observation."""

    def __init__(self) -> None:
        super().__init__({"next_obs": ViewRequirement("obs", 1)})


class FrameStack(AddViews):
    """Adds `obs` as the last `frames` observations, oldest first: [step, frames, ...]."""

    def __init__(self, frames: int = 4, *, fill_mode: Any = "zeros") -> None:
        super().__init__({"obs": ViewRequirement("obs", f"{1 - frames}:0", fill_mode)})


class AddPreviousActionReward(AddViews):
    """Adds `prev_action` and `prev_reward`, which are 0 on an episode's first step."""

    def __init__(self) -> None:
        super().__init__({"prev_action": ViewRequirement("action", -1), "prev_reward": ViewRequirement("reward", -1)})


class AddColumns:
    """Adds the named columns; by default `action`, `reward`, `terminated`, `truncated`, and `log_prob` if stored.

    The two flags are true on an episode's last step alone. Other per-episode columns repeat.
    """

    def __init__(self, *names: str) -> None:
        self.names = names

    def __call__(self, *, episodes: Episodes, batch: dict[str, Any]) -> dict[str, Any]:
        data = episodes.data
        logged = ["log_prob"] if "log_prob" in data and data.present("log_prob").all() else []
        names = self.names or ("action", "reward", "terminated", "truncated", *logged)
        batch.update(training_views(dict.fromkeys(names, ViewRequirement()), data))
        return batch


class AddPositions:
    """Adds `episode`, each step's episode's number in its dataset, and `step`, its number in that episode."""

    def __call__(self, *, episodes: Episodes, batch: dict[str, Any]) -> None:
        data = episodes.data
        batch.update(episode=data.index[data.owner], step=data.time)
