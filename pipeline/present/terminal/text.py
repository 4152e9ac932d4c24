"""Text for a terminal. Users' names and labels are shown as they are, never obeyed."""

from collections.abc import Iterable, Iterator

from rich.table import Table
from rich.text import Text

from ...words import printable
from .fitted_table import FittedTable


def plain(text: object, style: str = "") -> Text:
    """Text in which rich reads no markup."""
    return Text(printable(text), style=style)


def warnings(texts: Iterable[str], label: str = "Warning") -> Iterator[Text]:
    return (plain(f"{label}: {text}", "yellow") for text in texts)


def table(left: list[str], right: list[str]) -> Table:
    """An empty table in the house style: text columns, then number columns. No word is cut or broken."""
    made = FittedTable(box=None, header_style="bold", pad_edge=False)
    for header in left + right:
        made.add_column(plain(header), justify="left" if header in left else "right", overflow="fold")
    return made
