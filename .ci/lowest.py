"""Prints the requirements of Rollbook and its lighter extras, for `make test-lowest`."""

import tomllib
from pathlib import Path

NEED_TORCH = {"sb3", "all"}
SIMULATORS = {"metadrive", "mujoco", "highway"}

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = [names for extra, names in project["optional-dependencies"].items() if extra not in NEED_TORCH | SIMULATORS]
for requirement in sum(extras, project["dependencies"]):
    if not requirement.startswith("torch"):
        print(requirement)
