"""A fitted scikit-learn-style classifier, saved by joblib, whose classes are the actions."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ....storage.errors import InputError
from ....storage.extras import require
from ..distributions import Categorical
from .features import feature_names, match_features, with_categories
from .table import LoadOptions

_NAMES_SHOWN = 12


def load_classifier(path: str, options: LoadOptions) -> "Classifier":
    joblib = require("joblib", "sklearn", "A .joblib policy")
    return Classifier(joblib.load(path), predicts=options.predicts)


class Classifier:
    """Draws from the model's `predict_proba`, or with `predicts` takes its `predict`.

    The second is not always the likeliest class of the first, since a model may have a threshold of its own.

    Attributes:
        features: The columns that it was fitted on, in order. None if it was fitted on an array.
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
        parts = list(_parts(model, set()))
        self.features = _first_names(parts)
        for part in parts:
            match_features(part)

    def __call__(self, frame: Any) -> Categorical:
        if self.features is None:
            return self._answer(with_categories(frame).to_numpy())
        # LightGBM remembers a name with underscores for its spaces.
        stored = {name.replace(" ", "_"): name for name in frame.columns} | {name: name for name in frame.columns}
        missing = [name for name in self.features if name not in stored]
        chosen = frame[[stored[name] for name in self.features if name in stored]]
        try:
            return self._answer(with_categories(chosen))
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


def _first_names(parts: list[Any]) -> list[str] | None:
    """Those of the first part that says what it was fitted on. A pipeline or a search may only speak for its parts."""
    for part in parts:
        if names := feature_names(part):
            return names
        if "n_features_in_" in getattr(part, "__dict__", ()) and len(list(_parts(part, set()))) == 1:
            return None
    return None


def _parts(model: Any, seen: set[int]) -> Iterator[Any]:
    """A model and all the estimators within it, such as a pipeline's steps in order, or a search's best one."""
    if id(model) in seen:
        return
    seen.add(id(model))
    if isinstance(model, list | tuple):
        inner = list(model)
    elif any(hasattr(type(model), method) for method in ("fit", "predict", "predict_proba", "transform")):
        yield model
        inner = list(getattr(model, "__dict__", {}).values())
    else:
        return
    for each in inner:
        yield from _parts(each, seen)
