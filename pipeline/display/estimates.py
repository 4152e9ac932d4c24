"""Estimates as tables."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import RenderableType

from .text import number, plain, table


def show_estimates(result: Mapping[str, Any]) -> Iterator[RenderableType]:
    for name, estimators in result.get("estimates", {}).items():
        rows = table(["estimator"], ["value"])
        for estimator, estimate in estimators.items():
            rows.add_row(plain(estimator), number(estimate["v_target"]))
        yield from (plain(name, "bold"), rows, "")
