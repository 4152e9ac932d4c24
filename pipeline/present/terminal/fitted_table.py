"""A table that fits a terminal without breaking a word."""

from rich.console import Console, ConsoleOptions, RenderResult
from rich.measure import Measurement
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

_GAP = 2


class FittedTable(Table):
    """Cells wrap between words. Where the longest words cannot stand side by side, each row becomes a short list."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        unlimited = options.update_width(10_000)
        sizes = [
            [Measurement.get(console, unlimited, cell) for cell in (column.header, *column.cells)]
            for column in self.columns
        ]
        least = [max(size.minimum for size in column) for column in sizes]
        widths = [max(size.maximum for size in column) for column in sizes]
        room = options.max_width - _GAP * (len(widths) - 1)
        if sum(least) > room:
            yield from self._listed()
            return
        while sum(widths) > room:
            widths[max(range(len(widths)), key=lambda place: widths[place] - least[place])] -= 1
        fitted = Table(box=None, header_style="bold", pad_edge=False)
        for column, width in zip(self.columns, widths, strict=True):
            fitted.add_column(column.header, justify=column.justify, overflow="fold", width=width)
        for row in zip(*(column.cells for column in self.columns), strict=True):
            fitted.add_row(*row)
        yield fitted

    def _listed(self) -> RenderResult:
        for first, *others in zip(*(column.cells for column in self.columns), strict=True):
            yield first
            for column, cell in zip(self.columns[1:], others, strict=True):
                if str(cell):
                    yield Padding(Text(f"{column.header}: {cell}"), (0, 0, 0, _GAP), expand=False)
