"""A .joblib classifier as a target, against inverse propensity scoring worked out in pandas."""

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder

import rollbook as rb
from rollbook.tasks.policies.loaders.classifier import Classifier

pytestmark = pytest.mark.filterwarnings("ignore:.*empty cells")

FEATURES = ["age in years", "city", "visits"]


@pytest.fixture
def log(folder):
    random, rows = np.random.default_rng(0), 600
    table = pd.DataFrame({"visits": random.integers(0, 5, rows), "city": random.choice(["Rome", "Oslo", None], rows)})
    table["age in years"] = np.where(random.random(rows) < 0.1, np.nan, random.normal(size=rows))
    table["action"] = random.choice(["sms", "none", "call"], rows)
    table.assign(prob=1 / 3, reward=random.random(rows) + (table["action"] == "sms")).to_csv("log.csv", index=False)
    table = pd.read_csv("log.csv")
    table["best"] = np.where(table["city"].isna(), "call", np.where(table["age in years"] > 0, "sms", "none"))
    return table


def estimated(model, *, obs=("visits", "city", "age in years"), **options):
    joblib.dump(model, "model.joblib")
    source = {"path": "log.csv", "columns": {"obs": list(obs)}}
    estimate = {"dataset": "log", "target": {"path": "model.joblib", **options}, "gamma": 1, "estimators": ["pdis"]}
    result = rb.run({"store": "runs", "datasets": {"log": {"source": source}}, "estimates": {"new": estimate}})
    return result["estimates"]["new"]["pdis"]["v_target"], " ".join(result["estimate_details"]["new"]["notes"])


def by_probabilities(log, model, features):
    probs = pd.DataFrame(model.predict_proba(features), columns=model.classes_)
    taken = [probs.loc[row].get(action, 0.0) for row, action in log["action"].items()]
    return pytest.approx((taken / log["prob"] * log["reward"]).mean())


def by_prediction(log, model, features):
    return pytest.approx(((model.predict(features) == log["action"]) / log["prob"] * log["reward"]).mean())


def pipeline(classifier):
    columns = make_column_transformer((OneHotEncoder(), ["city"]), (SimpleImputer(), ["age in years", "visits"]))
    return make_pipeline(columns, classifier)


def test_a_pipeline_gets_its_features_by_name_with_text_and_gaps(log):
    model = pipeline(LogisticRegression()).fit(log, log["best"])  # Beside columns that it drops.
    value, notes = estimated(model)
    assert value == by_probabilities(log, model, log)
    assert "draws each action by its classifier's probabilities" in notes


@pytest.mark.parametrize("deterministic", [False, True])
def test_lightgbm_gets_categories_in_the_order_that_it_was_fitted_with(log, deterministic):
    from lightgbm import LGBMClassifier

    features = log[FEATURES].astype({"city": "category"})
    model = LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1).fit(features, log["best"])
    expected = by_prediction if deterministic else by_probabilities
    assert estimated(model, deterministic=deterministic)[0] == expected(log, model, features)


def test_deterministic_takes_a_models_own_threshold(log):
    classifier = FixedThresholdClassifier(LogisticRegression(), threshold=0.9)
    model = pipeline(classifier).fit(log, np.where(log["best"] == "sms", "sms", "none"))
    assert (model.predict(log) != model.classes_[model.predict_proba(log).argmax(axis=1)]).any()
    value, notes = estimated(model, deterministic=True)
    assert value == by_prediction(log, model, log)
    assert "takes the class that its classifier predicts" in notes


def test_a_model_fitted_on_an_array_gets_the_features_in_the_logs_order(log):
    features = log[["visits", "age in years"]].to_numpy()
    model = make_pipeline(SimpleImputer(), LogisticRegression()).fit(features, log["best"])
    value, notes = estimated(model, obs=["visits", "age in years"])
    assert value == by_probabilities(log, model, features)
    assert "knows no names for its features" in notes


@pytest.mark.parametrize(
    ("model", "labels", "obs", "message"),
    [
        (LinearRegression(), "reward", FEATURES, "not a fitted classifier"),
        (RidgeClassifier(), "best", FEATURES, "say `deterministic: true`"),
        (LogisticRegression(), "visits", FEATURES, "must be distinct, and name actions such as"),
        (LogisticRegression(), "best", ["city", "visits"], r"fitted on \['age in years'\], which the observations"),
    ],
)
def test_a_model_that_does_not_fit_the_log_is_refused(log, model, labels, obs, message):
    with pytest.raises(rb.RollbookError, match=message):
        estimated(pipeline(model).fit(log[FEATURES], log[labels]), obs=obs)


class Unchanged:
    """A step of the user's own, which records nothing of what it was fitted on."""

    def fit(self, features, labels):
        return self

    def transform(self, features):
        return features


@pytest.mark.parametrize("first", ["passthrough", None, Unchanged()], ids=["passthrough", "none", "own"])
def test_a_pipeline_whose_first_step_shows_no_names_goes_by_those_of_the_next(log, first):
    features = log[["age in years", "visits"]]
    model = Pipeline([("first", first), ("gaps", SimpleImputer()), ("model", LogisticRegression())])
    probs = model.fit(features, log["best"]).predict_proba(features)
    frame = log[["visits", "age in years"]]
    np.testing.assert_allclose(Classifier(model, predicts=False)(frame).probs, probs)
