"""Gives a fitted model its features as it had them in training. Each library of boosted trees has its own rules."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ....storage.errors import InputError

_WRITE_A_FACTORY = "write a factory that loads the model and prepares its features, and set `dataframe = True` on it"


def feature_names(model: Any) -> list[str] | None:
    """None for a model that was fitted on an array, whose columns LightGBM calls Column_0 and CatBoost 0."""
    if _library(model) == "xgboost" and not _is_fitted_xgboost(model):
        return None
    for attribute in ("feature_names_in_", "feature_name_", "feature_names_"):
        if (given := getattr(model, attribute, None)) is not None:
            names = [str(name) for name in given]
            is_numbered = all(re.fullmatch(f"(Column_)?{place}", name) for place, name in enumerate(names))
            is_sklearns = attribute == "feature_names_in_" and _library(model) != "lightgbm"
            return None if is_numbered and not is_sklearns else names
    return None


def with_categories(frame: Any) -> Any:
    """Text as pandas' categories, and an empty cell as missing."""
    import pandas as pd

    categories = {}
    for name, column in frame.items():
        if not pd.api.types.is_numeric_dtype(column):
            text = column.astype(object).where(column != "")
            categories[name] = pd.Categorical(text, pd.Index(sorted(text.dropna().unique()), dtype=object))
    return frame.assign(**categories)


def match_features(model: Any) -> None:
    """Have boosted trees prepare whatever they are given, wherever they stand in a pipeline or an ensemble."""
    library = _library(model)
    prepare: Callable[[Any], Any]
    if library == "lightgbm" and getattr(model, "fitted_", False):
        prepare = functools.partial(_for_lightgbm, model)
    elif library == "xgboost" and _is_fitted_xgboost(model):
        prepare = functools.partial(_for_xgboost, _xgboost_categories(model))
    elif library == "catboost" and hasattr(model, "is_fitted") and model.is_fitted():
        prepare = functools.partial(_for_catboost, model)
    else:
        return
    for name in ("predict", "predict_proba", "decision_function"):
        if hasattr(model, name):
            setattr(model, name, _preceded(getattr(model, name), prepare))


def _preceded(method: Callable[..., Any], prepare: Callable[[Any], Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(X: Any, *args: Any, **kwargs: Any) -> Any:  # The libraries pass it by this name.
        return method(prepare(X), *args, **kwargs)

    return call


def _library(model: Any) -> str | None:
    packages = (kind.__module__.partition(".")[0] for kind in type(model).__mro__)
    return next((name for name in packages if name in ("lightgbm", "xgboost", "catboost")), None)


def _is_fitted_xgboost(model: Any) -> bool:
    return hasattr(model, "get_booster") and bool(model.__sklearn_is_fitted__())


def _for_lightgbm(model: Any, frame: Any) -> Any:
    """LightGBM goes by position. It keeps a list for each column that had categories, but not the column's name."""
    import pandas as pd

    lists = model.booster_.pandas_categorical or []
    if not hasattr(frame, "columns"):
        if not lists:
            return frame
        frame = pd.DataFrame(frame).infer_objects()  # It was fitted on a frame whose columns were only numbered.
    if names := feature_names(model):
        given = {str(name).replace(" ", "_"): name for name in frame.columns}
        if missing := [name for name in names if name not in given]:
            raise InputError(f"its LightGBM model was fitted on {missing[0]!r}, but is given {list(given)[:12]}.")
        frame = frame[[given[name] for name in names]]
    text = {place for place, kind in enumerate(frame.dtypes) if not pd.api.types.is_numeric_dtype(kind)}
    declared = set(model.booster_.params.get("categorical_column") or ())  # Ordered categories are not among these.
    places = next((each for each in (text | declared, text) if len(each) == len(lists)), None)
    if places is None:
        raise InputError(
            f"its LightGBM model was fitted on {len(lists)} columns of categories, and it is unclear which they are. "
            f"Here the columns of text are {list(frame.columns[sorted(text)])}. If those are right, {_WRITE_A_FACTORY}."
        )
    return _recoded(frame, dict(zip(frame.columns[sorted(places)], lists, strict=True)))


def _xgboost_categories(model: Any) -> dict[str, list[Any]]:
    """XGBoost splits on a category's code, and only since version 3.1 does it record what the codes stand for."""
    booster = model.get_booster()
    kinds = dict(zip(booster.feature_names or (), booster.feature_types or (), strict=False))
    if not (names := [name for name, kind in kinds.items() if kind == "c"]):
        return {}
    held = booster.get_categories(export_to_arrow=True) if hasattr(booster, "get_categories") else None
    stored = {} if held is None or held.empty() else dict(held.to_arrow())
    if not stored and model.feature_types is not None:  # The user gave it the codes themselves.
        return {}
    categories = {}
    for name in names:
        if (values := stored.get(name)) is None:
            raise InputError(
                f"its XGBoost model knows the categories of {name!r} only by their codes, and does not say what "
                f"those stand for. Fit and load it with XGBoost 3.1 or newer, or {_WRITE_A_FACTORY}."
            )
        if "string" in str(values.type) and not values.buffers()[-1].to_pybytes().isascii():
            raise InputError(
                f"the categories of {name!r} have letters beyond ASCII, which XGBoost does not record faithfully. "
                f"Fit it on ASCII names, or {_WRITE_A_FACTORY}."
            )
        categories[name] = values.to_pylist()
    return categories


def _for_xgboost(categories: Mapping[str, Sequence[Any]], frame: Any) -> Any:
    return _recoded(frame, categories) if hasattr(frame, "columns") else frame


def _recoded(frame: Any, categories: Mapping[Any, Sequence[Any]]) -> Any:
    """These columns with the categories of training, in their order. Any other value is missing."""
    import pandas as pd

    frame = frame.copy(deep=False)
    for name, known in categories.items():
        # A log may hold the category "7" as a number, or the category 7 as 7.0.
        by_number = {_as_number(category): code for code, category in enumerate(known)}
        by_text = {str(category): code for code, category in enumerate(known)}
        places, values = pd.factorize(frame[name])
        codes = [by_text.get(str(value), by_number.get(_as_number(value), -1)) for value in values]
        if len(codes) > 1 and max(codes) < 0:
            raise InputError(
                f"it was fitted on categories of {name!r} such as {list(known)[:5]}, and knows none of those that "
                f"it is given, such as {values.tolist()[:5]}. Give them the names that they had in training."
            )
        frame[name] = pd.Categorical.from_codes(np.array([*codes, -1])[places], known)
    return frame


def _as_number(value: Any) -> Any:
    try:
        return float(value)
    except (TypeError, ValueError):
        return value


def _for_catboost(model: Any, features: Any) -> Any:
    """CatBoost hashes a category's text, so it needs no list. It takes only text and whole numbers."""
    import pandas as pd

    places = [*model.get_cat_feature_indices(), *model.get_text_feature_indices()]
    if not places or not (hasattr(features, "columns") or isinstance(features, np.ndarray)):
        return features
    frame = pd.DataFrame(features).copy(deep=False)
    for place in places:
        name = model.feature_names_[place] if model.feature_names_[place] in frame else frame.columns[place]
        if frame[name].isna().any():
            raise InputError(
                f"{name!r} has empty cells, and CatBoost has no missing category. Fill them in the log with the "
                f"word that stood for them in training, or {_WRITE_A_FACTORY}."
            )
        values = [int(v) if isinstance(v, float) and v.is_integer() else v for v in frame[name].tolist()]
        frame[name] = pd.Series(values, frame.index, dtype=object)
    return frame if hasattr(features, "columns") else frame.to_numpy()
