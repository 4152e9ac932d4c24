"""A whole job."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from ...storage.errors import InputError, suggest
from ...storage.names import family
from .base import Name, Seconds, Section, Strings, validate
from .datasets import DatasetSection
from .estimates import EstimateSection
from .metrics import MetricSection
from .reading import read_yaml
from .requirements import Requirement

Location = Annotated[
    str, Field(min_length=1), BeforeValidator(lambda path: os.fspath(path) if isinstance(path, Path) else path)
]


class Job(Section):
    """What to simulate or import, and what to compute from it."""

    store: Location | None = Field(None, description="A folder, or an object-store URL.")
    datasets: dict[Name, DatasetSection] = Field(min_length=1)
    metrics: dict[Name, MetricSection] = {}
    presets: Strings = Field([], description="Named sets of metrics.")
    estimates: dict[Name, EstimateSection] = {}
    require: list[Requirement] = Field([], description="Exit status 3 unless all of these hold.")
    timeout: Seconds | None = Field(None, description="How long a simulator may hang before its task is ended.")
    retries: int = Field(2, ge=0, le=100, description="Further attempts at a task that fails.")

    @model_validator(mode="after")
    def _names_resolve(self) -> Self:
        uses: list[tuple[str, str | None, Mapping[str, Any]]] = [
            *((f"estimates.{name}.dataset", e.dataset, self.datasets) for name, e in self.estimates.items()),
            *(
                (f"metrics.{name}.datasets", d, self.datasets)
                for name, m in self.metrics.items()
                for d in m.datasets or ()
            ),
            *((f"require.{k}.dataset", check.dataset, self.datasets) for k, check in enumerate(self.require)),
            *((f"require.{k}.estimate", check.estimate, self.estimates) for k, check in enumerate(self.require)),
        ]
        for where, name, known in uses:
            if name is not None and family(name) not in known:
                raise ValueError(f"{where}: the job has no {name!r}. {suggest(name, known)}")
        return self


def load_job(job: str | os.PathLike[str] | Mapping[str, Any]) -> tuple[Job, Path]:
    """Check a job file or mapping. Returns it with the folder that its paths start from."""
    if isinstance(job, Mapping):
        return validate(Job, job), Path.cwd()
    path = Path(job).expanduser()
    if (data := read_yaml(path)) is None:
        raise InputError(f"{path} is empty. `rollbook init` writes a job to start from.")
    return validate(Job, data, str(path)), Path(os.path.abspath(path)).parent
