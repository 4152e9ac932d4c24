"""`import` and `export`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ...storage.errors import InputError
from .common import (
    ClusterOption,
    Commands,
    JsonOption,
    StoreArgument,
    ThreadsOption,
    cli_options,
    emit,
    execute,
    stdout_to_stderr,
    warnings_said,
)


def import_(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A file, a folder, or a pattern in quotes.")],
    store: StoreArgument,
    name: Annotated[str, typer.Option(help="The dataset's name.")] = "default",
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="ROLE=NAME", help="Such as reward=click, obs=x,y or obs='state_*'. Repeat it."),
    ] = None,
    format: Annotated[str | None, typer.Option(help="By default, it follows from the file.")] = None,
    ids: Annotated[str | None, typer.Option(help="shared, per_file, per_folder or flags.")] = None,
    end: Annotated[str | None, typer.Option(metavar="RULE", help="last_row, unfinished, length=N or idle=7d.")] = None,
    actions: Annotated[int | None, typer.Option(metavar="N", help="How many discrete actions there are.")] = None,
    text: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Keep a column as text. Repeat it.")] = None,
    decimal: Annotated[str | None, typer.Option(metavar="MARK", help="A point or a comma.")] = None,
    time_format: Annotated[str | None, typer.Option(help="For times that are not ISO 8601.")] = None,
    encoding: Annotated[str | None, typer.Option(help="If the text is not UTF-8.")] = None,
    skip_bad_episodes: Annotated[
        bool, typer.Option("--skip-bad-episodes", help="Leave them out, and count them.")
    ] = False,
    behavior: Annotated[str | None, typer.Option(metavar="SHARES", help="uniform, or as in sms=0.4,none=0.6.")] = None,
    missing: Annotated[
        list[str] | None, typer.Option(metavar="ROLE=VALUE", help="Such as reward=0 or obs=mean. Repeat it.")
    ] = None,
    sheet: Annotated[str | None, typer.Option(help="The sheet of an Excel workbook.")] = None,
    duplicates: Annotated[str | None, typer.Option(help="drop or keep, for exact copies of a row.")] = None,
    pooled: Annotated[bool, typer.Option("--pooled", help="Files named like training runs are one sample.")] = False,
    cluster: ClusterOption = None,
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Import logs as a dataset, with no job file. Each option is a key of a job's `source`."""
    columns: dict[str, Any] = {}
    for pair in column or ():
        role, _, names = pair.partition("=")
        if not names:
            raise InputError(f"--column {pair}: write ROLE=NAME, such as reward=click.")
        columns[role] = False if names == "false" else names.split(",") if "," in names else names
    rule, _, amount = (end or "").partition("=")
    source = {
        "path": path,
        "format": format,
        "columns": columns or None,
        "ids": ids,
        "end": {rule: amount} if amount else end,
        "action_space": None if actions is None else {"n": actions},
        "text": text or None,
        "decimal": decimal,
        "time_format": time_format,
        "encoding": encoding,
        "skip_bad_episodes": skip_bad_episodes or None,
        "behavior": _pairs("--behavior", behavior.split(",")) if behavior and "=" in behavior else behavior,
        "missing": _pairs("--missing", missing) if missing else None,
        "sheet": sheet,
        "duplicates": duplicates,
        "pooled": pooled or None,
    }
    execute({"datasets": {name: {"source": source}}}, cli_options(cluster, threads), store, as_json)


def _pairs(option: str, pairs: list[str]) -> dict[str, str | float]:
    """Each NAME=VALUE, with numbers as numbers."""
    found: dict[str, str | float] = {}
    for pair in pairs:
        name, _, value = pair.rpartition("=")
        if not name:
            raise InputError(f"{option} {pair}: write NAME=VALUE.")
        try:
            found[name.strip()] = float(value)
        except ValueError:
            found[name.strip()] = False if value == "false" else value
    return found


def export(
    store: StoreArgument,
    dataset: Annotated[str, typer.Argument(metavar="DATASET", help="The dataset's name.")],
    path: Annotated[str, typer.Argument(metavar="PATH", help="Such as steps.parquet, steps.csv, all.zarr or mine-v0.")],
    format: Annotated[str | None, typer.Option(help="parquet, csv, zarr or minari; by default, from PATH.")] = None,
    metrics: Annotated[bool, typer.Option("--metrics", help="Write each episode's metrics, not the steps.")] = False,
    job: Annotated[str | None, typer.Option("--job", metavar="JOB", help="As --metrics, with this job's too.")] = None,
    version: Annotated[int | None, typer.Option(help="By default, the newest.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier export.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Write a dataset as Parquet, CSV, Zarr or Minari, or its episodes' metrics as a table."""
    from ...tasks.support.process_state import working_in
    from ..api.jobs import open_dataset
    from ..api.logs import export
    from ..job.job import load_job
    from ..present.terminal.text import plain

    data = open_dataset(store, dataset, version=version)
    checked, folder = load_job(job) if job else (None, Path.cwd())
    wanted: dict[str, Any] = (
        {"metrics": checked.metrics, "presets": checked.presets} if checked else {"metrics": metrics}
    )
    target = Path(path).expanduser().absolute()
    # A job's functions are found from its own folder.
    with warnings_said(), working_in(str(folder)), stdout_to_stderr():
        written = export(data, target, format=format, overwrite=overwrite, **wanted)
    told = {"path": str(written), "episodes": len(data), "steps": data.steps}
    emit(told, as_json, lambda _: plain(f"Wrote {len(data):,} episodes to {written}"))


COMMANDS: Commands = {"import": import_, "export": export}
