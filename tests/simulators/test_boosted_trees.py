"""CatBoost, XGBoost and LightGBM as targets, against their own `predict_proba` on a frame as in training."""

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import rollbook as rb

pytestmark = [pytest.mark.simulators, pytest.mark.filterwarnings("ignore:.*empty cells")]

FITTED, LOGGED = ["age", "city", "store", "visits"], ["visits", "store", "age", "city"]
CITIES, STORES = ["Rome", "Bern", "Oslo", "Lima"], [70, 3, 12]  # Neither is in sorted order.
AROUND = {
    "alone": lambda model: model,
    "passthrough": lambda model: Pipeline([("nothing", "passthrough"), ("model", model)]),
    "function": lambda model: Pipeline([("same", FunctionTransformer()), ("model", model)]),
    "columns": lambda model: Pipeline([("scale", scaled_age()), ("model", model)]),
    "search": lambda model: GridSearchCV(model, {"learning_rate": [0.3]}, cv=2),
    "calibrated": lambda model: CalibratedClassifierCV(model, cv=2),
}


def scaled_age():
    columns = make_column_transformer((StandardScaler(), ["age"]), remainder="passthrough")
    return columns.set_params(verbose_feature_names_out=False).set_output(transform="pandas")


def trees(library, **options):
    if library == "lightgbm":
        from lightgbm import LGBMClassifier

        return LGBMClassifier(n_estimators=8, verbose=-1, n_jobs=1, min_data_per_group=5, **options)
    if library == "xgboost":
        from xgboost import XGBClassifier

        return XGBClassifier(n_estimators=8, n_jobs=1, enable_categorical=True, **options)
    from catboost import CatBoostClassifier

    options = {"cat_features": ("city", "store")} | options
    return CatBoostClassifier(iterations=8, thread_count=1, verbose=0, allow_writing_files=False, **options)


def customers(*, gaps, cities=CITIES):
    random, rows = np.random.default_rng(0), 900
    table = pd.DataFrame({"age": random.integers(18, 80, rows) / 2, "visits": random.integers(0, 9, rows)})
    table["city"] = pd.Categorical(random.choice(cities + [None] * gaps, rows), cities)
    table["store"] = pd.Categorical(random.choice(STORES + [None] * gaps, rows), STORES)
    table["best"] = (table["city"].cat.codes + (table["store"] == 12) + (table["age"] > 25)) % 3
    table["action"] = random.integers(0, 3, rows)
    return table.assign(prob=1 / 3, reward=random.random(rows) + (table["action"] == table["best"]))


def estimated(model, log, obs=LOGGED):
    joblib.dump(model, "model.joblib")
    log.drop(columns="best").to_csv("log.csv", index=False)
    source = {"path": "log.csv", "columns": {"obs": obs}}
    estimate = {"dataset": "log", "target": "model.joblib", "gamma": 1, "estimators": ["pdis"]}
    result = rb.run({"store": "runs", "datasets": {"log": {"source": source}}, "estimates": {"new": estimate}})
    return result["estimates"]["new"]["pdis"]["v_target"], " ".join(result["estimate_details"]["new"]["notes"])


def expected(model, log, features):
    taken = model.predict_proba(features)[np.arange(len(log)), log["action"]]
    return pytest.approx((taken / log["prob"] * log["reward"]).mean(), rel=1e-6)


@pytest.mark.parametrize("around", AROUND)
@pytest.mark.parametrize("library", ["lightgbm", "xgboost", "catboost"])
def test_shuffled_columns_and_absent_categories_change_nothing(folder, library, around):
    table = customers(gaps=library != "catboost")
    model = AROUND[around](trees(library)).fit(table[FITTED], table["best"])
    log = table[(table["city"] != "Bern") & (table["store"] != 3)]
    value, notes = estimated(model, log)
    assert value == expected(model, log, log[FITTED])
    assert "knows no names" not in notes


@pytest.mark.parametrize("library", ["lightgbm", "xgboost", "catboost"])
def test_a_model_fitted_on_an_array_goes_by_the_logs_order_and_says_so(folder, library):
    log, obs = customers(gaps=False), ["visits", "age"]
    model = trees(library, **({"cat_features": None} if library == "catboost" else {}))
    value, notes = estimated(model.fit(log[obs].to_numpy(), log["best"]), log, obs)
    assert value == expected(model, log, log[obs].to_numpy())
    assert "knows no names" in notes


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_a_new_category_is_missing_and_other_names_for_all_are_refused(folder, library):
    table = customers(gaps=True)
    model = trees(library).fit(table[FITTED], table["best"])
    log = table.assign(city=table["city"].cat.rename_categories({"Bern": "Kyiv"}))
    assert estimated(model, log)[0] == expected(model, log, table[FITTED].replace({"city": {"Bern": np.nan}}))
    with pytest.raises(rb.InputError, match="knows none of those"):
        estimated(model, table.assign(city=table["city"].str.upper()))


def test_lightgbm_with_ordered_text_and_a_number_that_it_was_told_is_a_category(folder):
    table = customers(gaps=False).astype({"store": int})
    table["city"] = table["city"].cat.as_ordered()
    model = trees("lightgbm").fit(table[FITTED], table["best"], categorical_feature=["store"])
    assert estimated(model, table)[0] == expected(model, table, table[FITTED])


def test_lightgbm_fitted_on_numbered_columns_still_gets_its_categories(folder):
    table = customers(gaps=False)
    features = table[FITTED].set_axis(range(4), axis=1)
    model = trees("lightgbm").fit(features, table["best"])
    assert estimated(model, table, FITTED)[0] == expected(model, table, features)


def test_categories_that_xgboost_did_not_record_are_refused(folder, monkeypatch):
    table = customers(gaps=False, cities=["Zürich", *CITIES])
    with pytest.raises(rb.InputError, match="beyond ASCII"):
        estimated(trees("xgboost").fit(table[FITTED], table["best"]), table)
    table = customers(gaps=False)
    model = trees("xgboost").fit(table[FITTED], table["best"])
    monkeypatch.delattr("xgboost.Booster.get_categories")  # As before version 3.1.
    with pytest.raises(rb.InputError, match="only by their codes"):
        estimated(model, table)


def test_catboost_refuses_a_missing_category_as_its_own_predict_does(folder):
    table, log = customers(gaps=False), customers(gaps=True)
    model = trees("catboost").fit(table[FITTED], table["best"])
    with pytest.raises(Exception, match="NaN"):
        model.predict(log[FITTED])
    with pytest.raises(rb.InputError, match="has empty cells"):
        estimated(model, log)
