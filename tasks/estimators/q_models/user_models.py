"""A user's scikit-learn-style model: anything with `fit`, and `predict` or `predict_proba`.

It is given a pandas DataFrame with the log's own features: text as categories, and an empty cell as missing.
Fitted models travel between tasks as pickles, and never enter the store.
"""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import cloudpickle
import numpy as np

from ....storage.batch import Array, Batch
from ....storage.errors import InputError, RollbookError, RunError
from ....storage.spaces import Space
from ...usercode.code import Code, user_traceback
from .transitions import observation_leaves


class Features:
    """Makes a DataFrame of `Transitions.raw_observations`."""

    def __init__(self, batch: Batch) -> None:
        self._leaves: Mapping[str, Space] = observation_leaves(batch)
        self._labels = batch.labels

    def frame(self, columns: Mapping[str, Array], rows: int) -> Any:
        import pandas as pd

        features: dict[str, Any] = {}
        for name, leaf in self._leaves.items():
            short, flat = name.removeprefix("obs."), columns[name].reshape(rows, -1).T
            titles = leaf.get("names") or ([short] if len(flat) == 1 else [f"{short}_{k}" for k in range(len(flat))])
            for title, values in zip(titles, flat, strict=True):
                features[title] = self._column(name, values, columns[f"has.{name}"])
        # A model needs some column, even where the log has no features.
        return pd.DataFrame(features or {"constant": np.zeros(rows)})

    def _column(self, name: str, values: Array, present: Array) -> Any:
        import pandas as pd

        if (labels := self._labels.get(name)) is not None:
            text = pd.Categorical.from_codes(np.where(present, values, -1), list(labels))
            return text.remove_categories([""]) if "" in labels else text
        values = values.astype(object) if values.dtype.kind == "T" else values
        return values if present.all() else np.where(present, values, np.nan)


def new_model(code: Code, seed: int, method: str) -> Any:
    """An instance to fit. One that takes a `random_state` and was given none gets the estimate's seed."""
    model = copy.deepcopy(code.build())
    if missing := [name for name in ("fit", method) if not callable(getattr(model, name, None))]:
        raise InputError(f"{code.label} gave a {type(model).__name__}, which has no {missing[0]} method.")
    if hasattr(model, "get_params") and hasattr(model, "set_params"):
        unseeded = [key for key, value in model.get_params().items() if key.endswith("random_state") and value is None]
        model.set_params(**dict.fromkeys(unseeded, seed))
    return model


@contextmanager
def blaming(code: Code, frame: Any) -> Iterator[None]:
    """Surrounds a call of the user's model."""
    try:
        yield
    except RollbookError:
        raise
    except (Exception, SystemExit) as error:
        kinds = ", ".join(f"{name} ({kind})" for name, kind in list(frame.dtypes.items())[:12])
        raise RunError(f"{code.label} failed on a table with the columns {kinds}.\n{user_traceback(error)}") from error


def checked(code: Code, predictions: Any, shape: tuple[int, ...]) -> Array:
    values = np.asarray(predictions)
    if values.size != np.prod(shape) or values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise InputError(
            f"{code.label} must predict finite numbers of shape {shape}, but gave {values.dtype} of shape "
            f"{values.shape}, or some that are not finite."
        )
    return values.reshape(shape).astype(np.float64)


def packed(models: list[Any]) -> bytes:
    return bytes(cloudpickle.dumps(models))


def unpacked(code: Code, models: bytes) -> list[Any]:
    code.build()  # So that this process can import the user's classes.
    return list(cloudpickle.loads(models))
