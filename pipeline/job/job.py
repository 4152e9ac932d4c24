"""A whole job."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from ...storage.errors import InputError, suggest
from ...storage.names import belongs, family
from ...tasks.statistics.passes import Pass
from .base import Name, Seconds, Section, Strings, validate
from .datasets import DatasetSection
from .estimates import EstimateSection
from .metrics import MetricSection
from .reading import read_yaml
from .requirements import BEHAVIOR, Requirement, split_name
from .stop import StopSection, confirmation_name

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
    stop: dict[Name, StopSection] = Field({}, description="Rules that simulate only until the answer is clear.")
    require: list[Requirement] = Field([], description="Exit status 3 unless all of these hold.")
    timeout: Seconds | None = Field(None, description="How long a simulator may hang before its task is ended.")
    retries: int = Field(2, ge=0, le=100, description="Further attempts at a task that fails.")
    _file: Path | None = None

    @model_validator(mode="after")
    def _names_resolve(self) -> Self:
        gated = {**self.datasets, **self.confirmations}
        uses: list[tuple[str, str | None, Mapping[str, Any]]] = [
            *((f"datasets.{name}.subset", d.subset, self.datasets) for name, d in self.datasets.items()),
            *((f"estimates.{name}.dataset", e.dataset, self.datasets) for name, e in self.estimates.items()),
            *(
                (f"metrics.{name}.datasets", d, self.datasets)
                for name, m in self.metrics.items()
                for d in m.datasets or ()
            ),
            *((f"stop.{name}.datasets", d, self.datasets) for name, rule in self.stop.items() for d in rule.datasets),
            *((f"require.{k}.dataset", check.dataset, gated) for k, check in enumerate(self.require)),
            *(
                (f"require.{k}.gain_over", check.gain_over, gated)
                for k, check in enumerate(self.require)
                if check.dataset and isinstance(check.gain_over, str)
            ),
            *(
                (f"require.{k}.estimate", check.estimate and split_name(check.estimate)[0], self.estimates)
                for k, check in enumerate(self.require)
            ),
        ]
        for where, name, known in uses:
            if name is not None and family(name) not in known:
                raise ValueError(f"{where}: the job has no {name!r}. {suggest(name, known)}")
        for name in self.datasets:
            self.origin(name)
        for number, check in enumerate(self.require):
            if (section := self._estimate_of(check)) is not None:
                _check_gate(check, section, f"require.{number}")
        return self

    def origin(self, name: str) -> DatasetSection:
        """The section that simulates or imports a dataset's episodes, which for a subset is another's."""
        section = self.datasets[family(name)]
        for _ in self.datasets:
            if section.subset is None:
                return section
            section = self.datasets[family(section.subset)]
        raise ValueError(f"datasets.{name}.subset: it leads to a dataset that is a subset of itself.")

    @model_validator(mode="after")
    def _passes_have_tasks(self) -> Self:
        """Before any episode is run."""
        for name, metric in self.metrics.items():
            counts_tries = any(map(Pass.named, metric.multi_episode))
            for dataset in metric.owners or self.datasets:
                section = self.datasets.get(family(dataset))
                if counts_tries and section and section.env and section.tasks is None and not metric.unit:
                    raise ValueError(f"metrics.{name}: it counts tries of tasks, and {dataset} has no `tasks`.")
        return self

    @model_validator(mode="after")
    def _rules_can_run(self) -> Self:
        taken: dict[str, str] = {}
        for name, rule in self.stop.items():
            for wanted in rule.datasets:
                where, dataset = f"stop.{name}.datasets: {wanted}", self.datasets[family(wanted)]
                if dataset.env is None:
                    raise ValueError(f"{where} is a log or a subset, so there is nothing to stop.")
                if rule.confirm and dataset.seeds is not None:
                    raise ValueError(f"{where} lists its `seeds`, so `confirm` has no fresh ones to run.")
                if rule.seek:
                    _check_seekable(dataset, where)
                if other := next((d for d in taken if belongs(d, wanted) or belongs(wanted, d)), None):
                    raise ValueError(f"{where} is already under stop.{taken[other]}, and can stop by only one rule.")
                taken[wanted] = name
        if clash := sorted(self.confirmations.keys() & self.datasets.keys()):
            raise ValueError(f"datasets.{clash[0]}: `confirm` stores its episodes under this name. Choose another.")
        return self

    @property
    def confirmations(self) -> dict[str, StopSection]:
        """The rules that confirm their winner, by the name of the dataset that this makes."""
        return {confirmation_name(name): rule for name, rule in self.stop.items() if rule.confirm}

    def _estimate_of(self, check: Requirement) -> EstimateSection | None:
        return None if check.estimate is None else self.estimates[family(split_name(check.estimate)[0])]

    @property
    def units(self) -> dict[str, str | Literal[False]]:
        """By dataset, the unit that an estimate on it names, or else declines."""
        sections = sorted(self.estimates.values(), key=lambda section: bool(section.unit))
        return {section.dataset: section.unit for section in sections if section.unit is not None}

    @property
    def gated_estimates(self) -> set[str]:
        """The estimates whose intervals a gate judges."""
        return {
            family(split_name(gate.estimate)[0]) for gate in self.require if gate.estimate and gate.judge != "value"
        }

    @property
    def file(self) -> Path | None:
        """Where it was read from."""
        return self._file


def _check_gate(check: Requirement, section: EstimateSection, where: str) -> None:
    """Refuse a gate that the estimate could never answer."""
    if check.segments and not section.by:
        raise ValueError(f"{where}.segments: the estimate has no `by`, and so no segments.")
    if check.gain_over not in (None, BEHAVIOR, section.baseline):
        advice = (
            f"Set `baseline: {check.gain_over}` on the estimate." if check.gain_over in (section.targets or ()) else ""
        )
        known = filter(None, [BEHAVIOR, section.baseline])
        raise ValueError(
            f"{where}.gain_over: a gain is over the estimate's baseline or over behavior. "
            + (advice or suggest(str(check.gain_over), known))
        )


def _check_seekable(dataset: DatasetSection, where: str) -> None:
    if not dataset.vary:
        raise ValueError(f"{where} has no `vary`, so `seek` has no parameters to search over.")
    if dataset.tasks is not None or dataset.seeds is not None:
        key = "seeds" if dataset.tasks is None else "tasks"
        raise ValueError(f"{where} lists its `{key}`, and `seek` must draw each episode afresh. Give it `episodes`.")


def load_job(job: str | os.PathLike[str] | Mapping[str, Any]) -> tuple[Job, Path]:
    """Check a job file or mapping. Returns it with the folder that its paths start from."""
    if isinstance(job, Mapping):
        return validate(Job, job), Path.cwd()
    path = Path(job).expanduser()
    if (data := read_yaml(path)) is None:
        raise InputError(f"{path} is empty. `rollbook init` writes a job to start from.")
    checked = validate(Job, data, str(path))
    checked._file = Path(os.path.abspath(path))
    return checked, checked._file.parent
