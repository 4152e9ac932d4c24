"""The command line. Commands import what they need when called, so that `--help` is instant."""

import sys

import typer

from ...storage.errors import RollbookError
from . import demo, jobs, logs, maintenance, reports, scheduling, stores

app = typer.Typer(
    help="How good is this policy, and can I believe that number?",
    epilog="Exit status: 0 done, 1 a run failed or data is damaged, 2 bad input, 3 a `require:` check failed.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in (demo, jobs, stores, reports, logs, scheduling, maintenance):
    for name, command in module.COMMANDS.items():
        app.command(name)(command)


def main() -> None:
    try:
        app(prog_name="rollbook")
    except RollbookError as error:
        from .common import say

        say(f"error: {error}")
        sys.exit(error.exit_status)
