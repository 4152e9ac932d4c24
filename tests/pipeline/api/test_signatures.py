"""Editors can offer every key of a job as a keyword, and the reference shows what the code does."""

import inspect
import runpy
from pathlib import Path

import pytest

import rollbook as rb
from rollbook.pipeline.job.datasets import DatasetSection
from rollbook.pipeline.job.estimates import EstimateSection
from rollbook.pipeline.job.logs import SourceSection

DOCS = Path(__file__).parents[3] / "docs"


@pytest.mark.parametrize(
    ("function", "section", "others"),
    [
        ("estimate", EstimateSection, {"dataset"}),
        ("rollout", DatasetSection, {"source", "subset", "where", "window"}),
        ("import_logs", SourceSection, set()),
        ("from_dataframe", SourceSection, {"path"}),
        ("from_episodes", SourceSection, {"path"}),
    ],
)
def test_every_job_key_is_a_keyword(function, section, others):
    signature = inspect.signature(getattr(rb, function))
    assert set(section.model_fields) - others - set(signature.parameters) == set()
    assert "Any" not in str(signature.return_annotation)


def test_a_misspelt_keyword_is_answered_with_the_right_one():
    with pytest.raises(rb.InputError, match="Did you mean 'episodes'"):
        rb.rollout("CartPole-v1", "random", epsiodes=3)


def test_the_python_reference_is_current():
    pytest.importorskip("torch")
    generated = runpy.run_path(DOCS / "python_reference.py")["page"]()
    assert (DOCS / "reference" / "python.md").read_text(encoding="utf-8") == generated, "run `make docs`"
