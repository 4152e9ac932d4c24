"""What programs can depend on, a line for each name, argument, flag, job key and JSON key."""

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
    values |= {path: pkgutil.resolve_name(path) for path in PATHS}
    for name, value in values.items():
        yield from callable_lines(name, value)
        if inspect.isclass(value):
            yield from member_lines(name, value)


def member_lines(name, kind):
    own = (base for base in kind.__mro__ if base.__module__.startswith("rollbook"))
    for member in {member for base in own for member in vars(base) if not member.startswith("_")}:
        yield from callable_lines(f"{name}.{member}", getattr(kind, member))


def callable_lines(name, value):
    yield f"python {name}"
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
        return
    for position, parameter in enumerate(inspect.signature(value).parameters.values()):
        if parameter.kind == parameter.POSITIONAL_OR_KEYWORD:
            yield f"python {name} argument {position} {parameter.name}"
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            yield f"python {name} keyword {parameter.name}"
        if parameter.default is not parameter.empty:
            yield f"python {name} optional {parameter.name}"


def flags():
    for name, command in typer.main.get_command(app).commands.items():
        yield f"command {name}"
        arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
        yield from (f"command {name} argument {position}" for position in range(len(arguments)))
        yield from (f"command {name} {flag}" for option in command.params for flag in option.opts if flag[0] == "-")


def job_keys():
    schema = json.loads(printed("schema"))

    def walk(node, path):
        if "$ref" in node:
            yield from walk(schema["$defs"][node["$ref"].rpartition("/")[2]], path)
        for option in node.get("anyOf", ()):
            yield from walk(option, path)
        for key, part in node.get("properties", {}).items():
            yield f"job {path}{key}"
            yield from walk(part, f"{path}{key}.")
        for part in (node.get("items"), node.get("additionalProperties")):
            if isinstance(part, dict):
                yield from walk(part, f"{path}*.")
        yield from (f"job {path[:-1]} = {choice}" for choice in node.get("enum", ()))

    return walk(schema, "")


def json_keys():
    """Runs a small job in the working folder."""
    Path("job.yaml").write_text(json.dumps(JOB))
    Path("log.csv").write_text(LOG)
    for command in COMMANDS:
        label = " ".join(command.split()[:1] + [word for word in command.split() if word == "--dry-run"])
        yield from (f"json {label} {path}" for path in key_paths(json.loads(printed(*command.split(), "--json")), ""))
    yield from (f"shard {path.name}" for path in Path("store/shards").rglob("*") if path.is_file())


def key_paths(tree, path):
    if isinstance(tree, list):
        for item in tree:
            yield from key_paths(item, f"{path}*.")
    elif isinstance(tree, dict):
        for key, item in tree.items():
            yield path + key
            yield from key_paths(item, f"{path}{key}.")


def printed(*arguments):
    output = io.StringIO()
    command_line = mock.patch.object(sys, "argv", ["rollbook", *arguments])
    with command_line, contextlib.redirect_stdout(output), contextlib.suppress(SystemExit):
        main()
    return output.getvalue()


def surface():
    return {*python_names(), *flags(), *job_keys(), *json_keys()}
