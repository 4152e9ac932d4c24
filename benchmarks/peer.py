"""Installs each peer into an environment of its own, and runs its side of a benchmark there."""

import json
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENTS = Path(os.environ.get("ROLLBOOK_PEERS", ROOT / ".venv-peers"))

REQUIREMENTS = {
    "rllib": ["ray[rllib]==2.61.*", "torch", "msgpack-numpy"],
    "sb3": ["stable-baselines3==2.9.*"],
    "minari": ["minari[create,hdf5]==0.5.4", "pillow", "torch"],
    "scope_rl": ["scope-rl==0.2.1"],
    "d3rlpy": ["d3rlpy==2.8.*"],
    "step": ["sequentialized-barnard-tests==0.0.9"],  # Its licence is non-commercial: a peer, never a dependency.
}


class UnavailableError(Exception):
    """The peer cannot be installed or run here, so its rows are listed as not measured."""


@cache
def install(name: str) -> Path:
    """The peer's Python."""
    folder = ENVIRONMENTS / name
    python, marker, wanted = folder / "bin" / "python", folder / "installed.txt", " ".join(REQUIREMENTS[name])
    if not marker.exists() or marker.read_text() != wanted:
        _run([sys.executable, "-m", "venv", folder])
        pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile"]
        _run([*pip, "--constraint", ROOT / "constraints.txt", *REQUIREMENTS[name]])
        marker.write_text(wanted)
    return python


def ask(name: str, task: str, *arguments: object) -> dict:
    """Run one task of `peers/<name>_side.py`, which prints JSON as its last line."""
    line = [install(name), ROOT / "benchmarks" / "peers" / f"{name}_side.py", task, *arguments]
    with tempfile.TemporaryDirectory() as home:
        env = {"PATH": os.environ["PATH"], "HOME": home, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        if name == "rllib":
            # Ray probes cloud metadata addresses unless it finds this file, and reports its usage unless told
            # not to. In case either fails, it gets a network with nothing but loopback, or does not run.
            Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
            env["RAY_USAGE_STATS_ENABLED"] = "0"
            line = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *line]
        return json.loads(_run(line, env=env, cwd=home).splitlines()[-1])


def _run(line: list, **options: object) -> str:
    try:
        done = subprocess.run(list(map(str, line)), capture_output=True, text=True, timeout=1800, **options)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UnavailableError(str(error)) from error
    if done.returncode:
        print(done.stderr[-3000:], file=sys.stderr)
        raise UnavailableError((done.stderr.strip() or "it failed").splitlines()[-1][:120])
    return done.stdout
