"""Prints the requirements of Rollbook and some of its extras, for `make test-lowest`."""

import tomllib
from pathlib import Path

EXTRAS = ("minari", "hdf5", "rllib", "excel", "tensorboard", "pettingzoo")  # Those that the core tests use.

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = [project["optional-dependencies"][extra] for extra in EXTRAS]
for requirement in sum(extras, project["dependencies"]):
    if not requirement.startswith("torch"):
        print(requirement)
