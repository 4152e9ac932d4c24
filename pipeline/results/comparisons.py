"""What `compare` and `table` find. The manual's page on comparing says what each field means."""

from typing import Any

from .record import Ends, Record

TOO_CLOSE, WITHHELD = "too close to call", "withheld"


class Side(Record):
    """A candidate by itself. Its interval is not widened for the others.

    Attributes:
        datasets: Their versions, by name.
        interquartile_mean, profile: Of a method's training runs.
        aggregates: Across tasks, a value and an interval for each statistic.
        curve: In a report across tasks, its value at each checkpoint.
        ranked, checkpoints: In a ranking, whether it has a place, and the steps that it was taken at.
    """

    unit: str
    datasets: dict[str, int]
    units: int
    value: float
    interval: Ends
    stopped_early: bool = False
    interquartile_mean: dict[str, Any] | None = None
    profile: dict[str, Any] | None = None
    aggregates: dict[str, Any] | None = None
    curve: list[dict[str, Any]] | None = None
    ranked: bool = True
    checkpoints: tuple[int | float, ...] = ()


class Row(Record):
    """How B stands to A on one metric.

    Attributes:
        statistic: Across tasks, what `difference` is of. For the probability of improvement, it is that less a half.
        tasks, fixed_tasks: How many both have, and whether the interval is for those very tasks.
    """

    a: float
    b: float
    difference: float
    interval: Ends
    paired: bool
    units: tuple[int, int]
    probability_of_improvement: float
    verdict: str
    more_needed: int | None
    statistic: str | None = None
    probability_interval: Ends = None
    tasks: int | None = None
    fixed_tasks: bool = False


class Pair(Record):
    a: str
    b: str
    verdict: str
    sentence: str
    metrics: dict[str, Row]


class ComparisonResult(Record):
    """Across tasks, `tasks` are those that each side's value is over, and `decided_by` is the deciding statistic."""

    metric: str
    better: str | None
    confidence: float
    pairs: int
    statistic: str
    bounds: dict[str, tuple[float, float]]
    sides: dict[str, Side]
    comparisons: list[Pair]
    warnings: list[str]
    tasks: list[str] = []
    fixed_tasks: bool = False
    decided_by: str | None = None
    roles: list[str] = []


class Overall(Record):
    """The mean of a method's means on each task, unscaled."""

    value: float
    interval: Ends
    tasks: int
    fixed_tasks: bool


class Cell(Record):
    row: str
    column: str
    value: float
    interval: Ends
    units: int
    unit: str
    checkpoints: tuple[int | float, ...]
    stopped_early: bool
    best: bool
    datasets: list[str]


class FailedCell(Record):
    """A member that the latest run could not make. Its cell may still have a value, from other runs or an older one."""

    row: str
    column: str
    dataset: str
    error: str

    @property
    def cause(self) -> str:
        """The error without its traceback, which is indented."""
        lines = (line for line in self.error.splitlines() if not line.startswith((" ", "Traceback")))
        return " ".join(line if line.endswith((".", ":")) else f"{line}." for line in lines if line)


class RacedRun(Record):
    """A training run that counts with the checkpoint that led a race. `fresh` episodes confirmed it, if any did."""

    leader: str
    has_won: bool
    fresh: int | None


class Pivot(Record):
    """Means laid out by tags.

    Attributes:
        best_within: "row" or "column", if cells competed for best.
        row_tags: For each row, its value of each tag.
        sweep: For a heat map, the sweep that it shows.
        overall, across_tasks: The label of the row or column that covers all tasks, and the comparison behind it.
    """

    metric: str
    confidence: float
    rows_by: str
    columns_by: str | None
    rows: list[str]
    columns: list[str]
    cells: list[Cell]
    best_within: str | None
    at_last_checkpoint: bool
    warnings: list[str]
    better: str | None = None
    row_tags: dict[str, dict[str, str]] = {}
    failed: list[FailedCell] = []
    raced: list[RacedRun] = []
    sweep: str = ""
    overall: str | None = None
    across_tasks: ComparisonResult | None = None
    roles: list[str] = []
