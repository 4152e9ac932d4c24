import json
import re
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from rollbook.pipeline.job.job import load_job

ROOT = Path(__file__).resolve().parents[3]


@pytest.fixture
def schema(cli):
    return json.loads(cli("schema").stdout)


def test_the_published_schema_is_current(schema):
    published = json.loads((ROOT / "docs/job.schema.json").read_text(encoding="utf-8"))
    assert published == schema, "run: rollbook schema > docs/job.schema.json"


def test_the_schema_accepts_the_documented_jobs_and_refuses_a_typo(schema):
    jsonschema.Draft202012Validator.check_schema(schema)
    pages = (page.read_text(encoding="utf-8") for page in ROOT.glob("docs/**/*.md"))
    texts = [block for page in pages for block in re.findall(r"^```yaml title=[^\n]*\n(.*?)^```", page, re.M | re.S)]
    texts += [path.read_text(encoding="utf-8") for path in ROOT.glob("examples/**/*.yaml")]
    jobs = [job for job in map(YAML(typ="safe", pure=True).load, texts) if "datasets" in job]
    validator = jsonschema.Draft202012Validator(schema)
    assert jobs
    for job in jobs:
        validator.validate(json.loads(json.dumps(job, default=str)))  # To an editor, a date is text.
    assert not validator.is_valid({"datasets": {"a": {"env": "CartPole-v1", "policy": "random", "episods": 3}}})


def test_the_starter_runs_and_is_never_overwritten(cli, folder, schema):
    assert cli("init").returncode == 0
    assert json.loads((folder / "job.schema.json").read_text()) == schema
    assert json.loads(cli("run", "job.yaml", "--json").stdout)["datasets"]["baseline"]["episodes"] == 200
    (folder / "job.yaml").write_text("mine")
    assert cli("init").returncode == 2
    assert (folder / "job.yaml").read_text() == "mine"


def test_the_starters_commented_parts_are_valid_too(cli, folder, schema):
    cli("init")
    text = (folder / "job.yaml").read_text().partition("\n\n")[2]
    (folder / "job.yaml").write_text(re.sub(r"^( *)# (?![A-Z])", r"\1", text, flags=re.M))
    job, _ = load_job("job.yaml")
    assert (len(job.datasets), len(job.metrics), len(job.estimates), len(job.require)) == (3, 2, 1, 1)
    jsonschema.validate(YAML(typ="safe", pure=True).load(folder / "job.yaml"), schema)
