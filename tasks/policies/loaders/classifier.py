"""A fitted scikit-learn-style classifier, saved by joblib, whose classes are the actions."""

import re
from typing import Any

import numpy as np

from ....storage.errors import InputError
from ....storage.extras import require
from ..distributions import Categorical
from .table import LoadOptions

_NAMES_SHOWN = 12


def load_classifier(path: str, options: LoadOptions) -> "Classifier":
    joblib = require("joblib", "sklearn", "A .joblib policy")
    return Classifier(joblib.load(path), predicts=options.predicts)


class Classifier:
    """Draws from the model's `predict_proba`, or with `predicts` takes its `predict`.

    The second is not always the likeliest class of the first, since a model may have a threshold of its own.
    """

    dataframe = True

    def __init__(self, model: Any, *, predicts: bool) -> None:
        kind, classes = type(model).__name__, getattr(model, "classes_", None)
        if classes is None or not hasattr(model, "predict") or any(np.ndim(label) for label in classes):
            raise InputError(
                f"it holds a {kind}, which is not a fitted classifier with one list of `classes_`. "
                "For any other model, write a factory that loads it and returns a policy."
            )
        if not (predicts or hasattr(model, "predict_proba")):
            raise InputError(f"its {kind} has no predict_proba. To take its `predict`, say `deterministic: true`.")
        self._model, self._predicts, self._classes = model, predicts, np.asarray(classes)
        self._features = _feature_names(model)

    def __call__(self, frame: Any) -> Categorical:
        if self._features is None:
            return self._answer(_with_categories(frame).to_numpy())
        # LightGBM remembers a name with underscores for its spaces.
        stored = {name.replace(" ", "_"): name for name in frame.columns} | {name: name for name in frame.columns}
        missing = [name for name in self._features if name not in stored]
        chosen = frame[[stored[name] for name in self._features if name in stored]]
        try:
            return self._answer(_with_categories(chosen))
        except Exception as error:
            if not missing:
                raise
            # Only now, since a pipeline may have been fitted beside columns that it drops.
            raise InputError(
                f"it was fitted on {missing[:_NAMES_SHOWN]}, which the observations lack. They are "
                f"{list(frame.columns)[:_NAMES_SHOWN]}. A log lists its features under `columns.obs`."
            ) from error

    def _answer(self, features: Any) -> Categorical:
        if self._predicts:
            probs = np.reshape(self._model.predict(features), (-1, 1)) == self._classes
        else:
            probs = self._model.predict_proba(features)
        return Categorical(probs=probs, labels=self._classes.tolist())


def _feature_names(model: Any) -> list[str] | None:
    """None for a model that was fitted on an array, whose columns LightGBM calls Column_0, Column_1 and so on."""
    names = [str(name) for name in getattr(model, "feature_names_in_", getattr(model, "feature_name_", ()))]
    return None if all(re.fullmatch(r"Column_\d+", name) for name in names) else names


def _with_categories(frame: Any) -> Any:
    """Text as pandas' categories, which gradient-boosted trees need, and an empty cell as missing."""
    import pandas as pd

    categories = {}
    for name, column in frame.items():
        if not pd.api.types.is_numeric_dtype(column):
            text = column.astype(object).where(column != "")
            categories[name] = pd.Categorical(text, pd.Index(sorted(text.dropna().unique()), dtype=object))
    return frame.assign(**categories)
