"""The names that programs can depend on, by what they belong to."""

import contextlib
import inspect
import io
import json
import pkgutil
import sys
from pathlib import Path
from unittest import mock

import typer

import rollbook as rb
from rollbook.pipeline.cli import app, main

# Paths below the public names that the manual has shown, or that stored keys hold.
PATHS = (
    "rollbook.tasks.environments.cliff:CliffPolicy",
    "rollbook.tasks.environments.cliff:CliffWalkingWall",
    "rollbook.tasks.policies.files:load",
)

LOG = "episode,step,obs,action,reward,prob,terminated\n" + "".join(
    f"{episode},{step},{step},{episode * (step + 1) % 3 % 2},{episode % 5},0.5,{step}\n"
    for episode in range(60)
    for step in range(2)
)


def walker(epsilon):
    return {"factory": "rollbook.testing:CliffPolicy", "kwargs": {"epsilon": epsilon}}


def walks(epsilon):
    env = {"factory": "rollbook.testing:CliffWalkingWall"}
    return {"env": env, "policy": walker(epsilon), "episodes": 60, "episodes_per_shard": 30}


JOB = {
    "store": "store",
    "datasets": {"a": walks(0.3), "b": walks(0.2), "log": {"source": "log.csv"}},
    "metrics": {"cost": {"of": "reward", "by": "terminated", "multi_episode": ["mean", "median", "histogram"]}},
    "estimates": {
        "one": {"dataset": "log", "target": "random", "connectors": ["clip_rewards"], "q_model": {"n_iters": 3}},
        "many": {"dataset": "a", "targets": {"x": walker(0.25), "y": walker(0.35)}},
    },
    "require": [{"dataset": "a", "metric": "PERFORMANCE/return_mean", "at_least": -100}],
}

COMMANDS = (
    "run job.yaml --dry-run",
    "run job.yaml",
    "reprocess job.yaml",
    "list store",
    "show store",
    "show store a",
    "compare store a b",
    "report store",
    "replay store a --episode 0 --job job.yaml",
    "export store a steps.csv",
    "status store",
    "verify store",
    "prune store",
)


def python_names():
    owners = {"rollbook": rb, "rollbook.testing": rb.testing, "rollbook.connectors": rb.connectors}
    values = {f"{prefix}.{name}": getattr(owner, name) for prefix, owner in owners.items() for name in owner.__all__}
    for name, value in (values | {path: pkgutil.resolve_name(path) for path in PATHS}).items():
        yield f"python {name}", parameters(value)
        own = [base for base in getattr(value, "__mro__", ()) if base.__module__.startswith("rollbook")]
        for member in sorted({member for base in own for member in vars(base) if not member.startswith("_")}):
            yield f"python {name}.{member}", parameters(getattr(value, member))


def parameters(value):
    """One that may be given by position has its place too."""
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
        return []
    public = [each for each in inspect.signature(value).parameters.values() if each.name[0] != "_"]
    return [
        f"{each.name}@{k}" if each.kind == each.POSITIONAL_OR_KEYWORD else each.name for k, each in enumerate(public)
    ]


def flags():
    for name, command in typer.main.get_command(app).commands.items():
        yield f"command {name}", [flag for option in command.params for flag in option.opts if flag[0] == "-"]


def job_keys():
    schema = json.loads(printed("schema"))

    def walk(node, path):
        if "$ref" in node:
            yield from walk(schema["$defs"][node["$ref"].rpartition("/")[2]], path)
        for option in node.get("anyOf", ()):
            yield from walk(option, path)
        if names := [*node.get("properties", ()), *map(str, node.get("enum", ()))]:
            yield f"job{path}", names
        for key, part in node.get("properties", {}).items():
            yield from walk(part, f"{path}.{key}")
        for part in (node.get("items"), node.get("additionalProperties")):
            if isinstance(part, dict):
                yield from walk(part, path)

    return walk(schema, "")


def json_keys():
    """Runs a small job in the working folder."""
    Path("job.yaml").write_text(json.dumps(JOB))
    Path("log.csv").write_text(LOG)
    for command in COMMANDS:
        yield f"json {command.split()[0]}", list(keys_in(json.loads(printed(*command.split(), "--json"))))
    yield "shards", [path.name for path in Path("store/shards").iterdir()]


def keys_in(tree):
    if isinstance(tree, dict):
        yield from tree
    for item in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from keys_in(item)


def printed(*arguments):
    output = io.StringIO()
    command_line = mock.patch.object(sys, "argv", ["rollbook", *arguments])
    with command_line, contextlib.redirect_stdout(output), contextlib.suppress(SystemExit):
        main()
    return output.getvalue()


def surface():
    names = {}
    for owner, own in (*python_names(), *flags(), *job_keys(), *json_keys()):
        names.setdefault(owner, set()).update(own)
    return names
