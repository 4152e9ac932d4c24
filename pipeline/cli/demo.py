"""`demo`."""

from typing import Annotated

import typer

from .common import ClusterOption, Commands, JsonOption, ThreadsOption, cli_options, emit, run_quietly


def demo(
    store: Annotated[str | None, typer.Option(metavar="PATH", help="Keep the episodes in this store.")] = None,
    cluster: ClusterOption = None,
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a built-in job, and show each estimate beside its exact value."""
    from ..api.common import store_or_temporary
    from ..api.demo import JOB, exact_values, show_demo

    result = run_quietly(JOB, cli_options(cluster, threads), store_or_temporary(store).location)
    exact = exact_values()
    emit(result.to_json() | {"exact": exact}, as_json, lambda _: show_demo(result, exact))


COMMANDS: Commands = {"demo": demo}
