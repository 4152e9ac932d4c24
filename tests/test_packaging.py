import os
import subprocess
import sys
from pathlib import Path

import pytest

import rollbook as rb

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parent.parent


def test_every_public_name_loads():
    assert {"run", "rollout", "estimate", "Categorical"} <= set(rb.__all__)
    assert [name for name in rb.__all__ if not getattr(rb, name).__doc__] == []


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_an_install_outside_the_checkout(source, folder):
    def python(*arguments, **options):
        return subprocess.run(
            [sys.executable, *arguments], check=True, capture_output=True, text=True, **options
        ).stdout

    if source == "wheel":
        python("-m", "build", "--no-isolation", "--outdir", "dist", ROOT)  # By way of the sdist.
        [package] = folder.glob("dist/*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    python("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-compile", "--target", "site", package)
    assert {path.name.partition("-")[0] for path in folder.glob("site/*")} == {"rollbook", "bin"}
    env = os.environ | {"PYTHONPATH": str(folder / "site")}
    assert python("-c", "import rollbook; print(rollbook.__file__)", env=env).startswith(str(folder / "site"))
    assert "-6.344" in python("site/bin/rollbook", "demo", env=env)
