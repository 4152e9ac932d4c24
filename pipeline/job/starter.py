"""A first job file, and the schema that lets an editor check it."""

import json
from importlib import resources
from pathlib import Path
from typing import Any

from ...storage.errors import InputError
from ...storage.outputs import replacing
from ...tasks.support.placeholders import PLACEHOLDER
from .job import Job

SCHEMA_FILE = "job.schema.json"


def job_schema() -> dict[str, Any]:
    schema = Job.model_json_schema()
    schema["$defs"]["GridName"] = {"type": "string", "pattern": f"^{PLACEHOLDER.pattern}$"}
    for section in ("DatasetSection", "EnvironmentSection", "PolicySection"):
        keys = schema["$defs"][section]["properties"]
        keys |= {name: _or_grid_name(key) for name, key in keys.items()}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _or_grid_name(key: dict[str, Any]) -> dict[str, Any]:
    """A grid can fill in a key of any type, as in `max_steps: "{limit}"`."""
    about = {name: key.pop(name) for name in ("title", "description", "default") if name in key}
    return about | {"anyOf": [*key.get("anyOf", [key]), {"$ref": "#/$defs/GridName"}]}


def write_starter(path: Path) -> None:
    """Write the job, with the schema beside it. An existing job is never replaced."""
    if path.exists():
        raise InputError(f"{path} exists already. Give another name, as in `rollbook init other.yaml`.")
    with replacing(path.with_name(SCHEMA_FILE)) as draft:
        draft.write_text(json.dumps(job_schema(), indent=2) + "\n", encoding="utf-8")
    with replacing(path) as draft:
        draft.write_bytes(resources.files(__package__).joinpath("starter.yaml").read_bytes())
