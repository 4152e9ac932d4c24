"""`tasks:` and `vary:`, which give each episode values of its own."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BeforeValidator, Field, FiniteFloat, WithJsonSchema, model_validator

from ...storage.errors import InputError
from ...storage.keys import content_key
from .base import Count, Section, listed
from .resolver import Resolver
from .small_tables import read_csv

if TYPE_CHECKING:
    from ...tasks.rollout.scenarios import Parameter, Scenarios, TaskList

MAX_TASKS = 1_000_000
MAX_PARAMETERS = 1000

_WHOLE = re.compile(r"[+-]?(0|[1-9]\d*)")
_NUMBER = re.compile(r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
# What a spreadsheet shows for a number, or for none.
_FORMATTED = re.compile(
    r"(?i)[-−]?\d{1,3}([\s.,'’]\d{3})+([.,]\d+)?|(−|[-−]?\d*[．,])[\d.]+|\([\d.,]+\)|[\d.,]+-|n/a|nan|#[\w/]+[!?]|#n/a"
)

Two = tuple[FiniteFloat, FiniteFloat]


class Distribution(Section):
    uniform: Two | None = Field(None, description="The least and the greatest value.")
    log_uniform: Two | None = Field(None, description="The same, with the logarithm drawn uniformly.")
    normal: Two | None = Field(None, description="The mean and the standard deviation.")
    choice: list[Any] | None = Field(None, min_length=1, description="Numbers, or texts, that are equally likely.")

    @model_validator(mode="after")
    def _one_that_fits(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError("give one of `uniform`, `log_uniform`, `normal` and `choice`, as in {uniform: [0.3, 1]}.")
        if (ends := self.uniform or self.log_uniform) and ends[0] >= ends[1]:
            raise ValueError(f"the first number must be below the second, but they are {ends[0]:g} and {ends[1]:g}.")
        if self.log_uniform and self.log_uniform[0] <= 0:
            raise ValueError("`log_uniform` takes the least and the greatest value, and both must be above 0.")
        if self.normal and self.normal[1] <= 0:
            raise ValueError("the second number of `normal` is its standard deviation, which must be above 0.")
        if self.choice and not any(all(isinstance(each, kind) for each in self.choice) for kind in (str, int | float)):
            raise ValueError("`choice` lists only numbers, or only texts. For whole settings, use `tasks`.")
        return self

    def resolve(self, name: str) -> "Parameter":
        from ...tasks.rollout.scenarios import Parameter

        distribution: Any = next(iter(self.model_fields_set))
        return Parameter(name, distribution, tuple(getattr(self, distribution)))


def _file_or_rows(value: Any) -> Any:
    if isinstance(value, Mapping):
        raise ValueError("it must be a list of tasks, or the name of a file of them.")
    return value if isinstance(value, str | Path) else listed(value)


TasksField = Annotated[
    Any, BeforeValidator(_file_or_rows), WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "array"}]})
]


class ScenarioKeys(Section):
    tasks: TasksField = Field(None, description="A JSONL or CSV file, or a list. `reset` gets a row as its `options`.")
    tries: Count | None = Field(None, description="With `tasks`, in place of `episodes`: how often to run each.")
    fixed_tasks: bool = Field(False, description="Give intervals for these very tasks, and not for tasks like them.")
    vary: dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], Distribution] = Field(
        {}, max_length=MAX_PARAMETERS, description="Values to draw for each episode. `reset` gets them as `options`."
    )

    def task_list(self, resolver: Resolver, where: str) -> "TaskList | None":
        if self.tasks is None:
            return None
        if isinstance(self.tasks, list):
            return _task_list(self.tasks, f"{where}.tasks")
        if (path := resolver.existing(self.tasks, f"{where}.tasks")).is_dir():
            raise InputError(f"{where}.tasks: {path} is a folder. Name a JSONL or CSV file.")
        return _read_tasks(path, resolver.file(path).digest)

    def scenario_names(self, resolver: Resolver) -> set[str]:
        tasks = self.task_list(resolver, "datasets")
        return {*self.vary, *(tasks.fields if tasks else ())}

    def scenarios(self, resolver: Resolver, where: str, options: Mapping[str, Any]) -> "Scenarios":
        """`options` are those that every reset gets."""
        from ...tasks.rollout.scenarios import Scenarios

        tasks = self.task_list(resolver, where)
        fields = {"task", *tasks.fields} if tasks else set()
        if twice := sorted(fields & self.vary.keys() | options.keys() & {*self.vary, *(tasks.fields if tasks else ())}):
            raise InputError(f"{where}: two of `tasks`, `vary` and `reset_options` give {twice[0]!r}. Keep one.")
        return Scenarios(tasks, tuple(self.vary[name].resolve(name) for name in sorted(self.vary)))


def _task_list(given: Sequence[Any], where: str) -> "TaskList":
    """A plain name or number stands for a row with only that `task`."""
    from ...tasks.rollout.scenarios import TaskList

    if not 0 < len(given) <= MAX_TASKS:
        raise InputError(f"{where}: there must be 1 to {MAX_TASKS:,} tasks, and there are {len(given):,}.")
    try:
        text = json.dumps([row if isinstance(row, Mapping) else {"task": row} for row in given], default=_as_json)
    except (TypeError, ValueError) as error:
        raise InputError(f"{where}: a task holds only numbers, text, lists and mappings ({error}).") from None
    rows = json.loads(text)
    if not all(rows):
        raise InputError(f"{where}: task {rows.index({}) + 1} is empty.")
    if any("task" in row for row in rows):
        for number, row in enumerate(rows, 1):
            if type(row.get("task")) not in (str, int) or type(row["task"]) is not type(rows[0]["task"]):
                raise InputError(
                    f"{where}: each row's `task` must be a name, or each a whole number, but that of row {number} is "
                    f"{repr(row['task'])[:80] if 'task' in row else 'missing'}."
                )
    return TaskList(rows, content_key(json.dumps(rows, sort_keys=True)))


def _as_json(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Path) or hasattr(value, "isoformat"):
        return str(value)
    raise TypeError(f"one is a {type(value).__name__}")


@lru_cache(maxsize=8)  # Every member of a sweep asks for the same.
def _read_tasks(path: Path, digest: str) -> "TaskList":
    if path.suffix.lower() in (".csv", ".tsv"):
        return _task_list(_csv_rows(path), path.name)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"tasks: {path} cannot be read as JSON lines in UTF-8 ({error}).") from error
    is_one_list, rows = text.lstrip().startswith("["), []
    for skipped, line in enumerate([text] if is_one_list else text.split("\n")):
        try:
            rows += [json.loads(line)] if line.strip() else []
        except json.JSONDecodeError as error:
            raise InputError(
                f"tasks: {path}, line {skipped + error.lineno}, is not JSON ({error.msg}). Write one task a line, as "
                '{"task": "stack", "blocks": 3}, or end the file\'s name with .csv.'
            ) from None
    return _task_list(rows[0] if is_one_list else rows, path.name)


def _csv_rows(path: Path) -> list[dict[str, Any]]:
    """An empty cell gives no field."""
    header, rows = read_csv(path, "tasks")
    if twice := [name for place, name in enumerate(header) if name and name in header[:place]]:
        raise InputError(f"tasks: {path} has two columns named {twice[0]!r}.")
    header = ["task" if name.lower() == "task" else name for name in header]
    columns = {name: _typed([row[place] for _, row in rows], name, path) for place, name in enumerate(header) if name}
    return [{name: own[row] for name, own in columns.items() if own[row] is not None} for row in range(len(rows))]


def _typed(cells: list[str], name: str, path: Path) -> list[Any]:
    """Whole numbers, numbers or flags if all of a column's cells are such. An id such as 007 stays text."""
    given = [cell for cell in cells if cell]
    if all(map(_WHOLE.fullmatch, given)):
        return [int(cell) if cell else None for cell in cells]
    if name != "task" and all(map(_NUMBER.fullmatch, given)):
        return [float(cell) if cell else None for cell in cells]
    if name != "task" and all(_NUMBER.fullmatch(cell.replace(",", ".")) for cell in given):
        raise InputError(
            f"tasks: {path}, column {name!r}: a comma may be a decimal mark, group thousands or part two numbers. "
            "Write a number as 1234.5, or give the tasks as JSON lines."
        )
    others = [cell for cell in given if not _NUMBER.fullmatch(cell)]
    if name != "task" and len(others) < len(given) and all(map(_FORMATTED.fullmatch, others)):
        raise InputError(
            f"tasks: {path}, column {name!r}: {others[0]!r} would make text of a column of numbers. Write a number "
            "as -1234.5, and leave a cell with none empty. If they are texts, give the tasks as JSON lines."
        )
    if all(cell.lower() in ("true", "false") for cell in given):
        return [cell.lower() == "true" if cell else None for cell in cells]
    return [cell or None for cell in cells]
