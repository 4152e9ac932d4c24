"""What results say of a unit that the data showed."""

from ...storage.layout import Layout
from ...tasks.batches.columns import short_name
from ...tasks.batches.units import Unit
from .record import Record

_COUNTED = {
    "assigned": "each {}, since its episodes were all given one action",
    "alike": "each {}, since its episodes have similar outcomes",
    "runs": "each run of one action over {}, since the action seldom changes",
    "start": "each {}, since several episodes began from it",
}


class FoundUnit(Record):
    """`column` is as a user would name it. See `Unit` for each `reason`."""

    column: str
    reason: str

    @staticmethod
    def of(unit: Unit | None, layout: Layout) -> "FoundUnit | None":
        """None for one that the job declared."""
        if unit is None or unit.reason == "declared":
            return None
        return FoundUnit(column=short_name(layout, unit.column), reason=unit.reason)

    @property
    def remark(self) -> str:
        if self.reason == "task":
            return "The intervals are for tasks like these. `fixed_tasks: true` gives them for these very tasks."
        if self.reason == "fixed":
            return "The intervals are for these very tasks, and say nothing of others."
        return f"The intervals count {_COUNTED[self.reason].format(self.column)}. `unit: false` counts each episode."
