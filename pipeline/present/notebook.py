"""What the terminal shows, as HTML for a notebook."""

import html
from collections.abc import Iterable, Iterator

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from .terminal.metrics import MetricsTable


def notebook_html(shown: RenderableType) -> str:
    """Users' text is escaped, and kept from MathJax."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(_blocks(shown))}</div>'


def _blocks(shown: RenderableType) -> Iterator[str]:
    if isinstance(shown, Group):
        yield from (block for part in shown.renderables for block in _blocks(part))
    elif isinstance(shown, Padding):
        yield from _blocks(shown.renderable)
    elif isinstance(shown, MetricsTable):
        yield from _blocks(shown.table())
    elif isinstance(shown, Table):
        rows = (_row("td", cells) for cells in zip(*(column.cells for column in shown.columns), strict=True))
        yield f"<table>{_row('th', (column.header for column in shown.columns))}{''.join(rows)}</table>"
    elif text := html.escape(str(shown).strip()):
        is_bold = isinstance(shown, Text) and "bold" in str(shown.style)
        yield f"<p><strong>{text}</strong></p>" if is_bold else f"<p>{text}</p>"


def _row(tag: str, cells: Iterable[RenderableType]) -> str:
    return "<tr>" + "".join(f"<{tag}>{html.escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"
