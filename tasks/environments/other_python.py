"""`env.python`: stands in for an environment that runs in another Python. Each instance has a process of its own."""

import json
import os
import pickle
import select
import signal
import socket
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import gymnasium

from ...storage.errors import InputError
from . import other_side

_EXIT_SECONDS, _TICK_SECONDS = 2.0, 0.25
_RUN_SCRIPT = "import runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__')"
_LIST_PACKAGES = """
import json, sys
sys.path.remove("")
from importlib import metadata
found = {str(each.metadata["Name"]).lower(): each.version for each in metadata.distributions()}
print(); print(json.dumps(dict(found, python="%d.%d" % sys.version_info[:2])))
"""
_INSTALLERS = ("pip", "setuptools", "wheel")


class OtherPythonError(Exception):
    """The environment has failed there, or its process has ended."""


@lru_cache(maxsize=16)
def packages_in(python: str, run: str) -> dict[str, str]:
    """The versions of another Python and of all that is installed for it. They are read once in each `run`."""
    try:
        done = subprocess.run(
            [python, "-c", _LIST_PACKAGES], capture_output=True, text=True, env=_variables(), stdin=subprocess.DEVNULL
        )
        versions = json.loads(done.stdout.splitlines()[-1])
    except OSError as error:
        raise InputError(f"{python} cannot be run: {error.strerror}.") from None
    except (ValueError, IndexError):
        raise InputError(f"{python} is not a Python of version 3.8 or later. {done.stderr.strip()[-300:]}") from None
    return {name: version for name, version in versions.items() if name not in _INSTALLERS}


def _variables() -> dict[str, str]:
    """Without those that would show it this Python's packages."""
    return {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}


class OtherPythonEnv(gymnasium.Env[Any, Any]):
    """It imports from the working folder, which is the job's while it is built.

    Args:
        packages: What `packages_in` gave when the key was made, in this `run` and on this `machine`.
        factory, name: Its `module:name`, or else its id.

    Attributes:
        cpu_seconds: What its process has taken so far.
    """

    def __init__(
        self,
        python: str,
        packages: Mapping[str, str],
        run: str,
        machine: str,
        factory: str | None,
        name: str | None,
        kwargs: Mapping[str, Any],
        **overrides: Any,
    ) -> None:
        # A cluster's worker may find another Python under the same path.
        if machine != socket.gethostname() and packages_in(python, run) != packages:
            raise InputError(f"{python} has other packages on this machine than where the run began.")
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [python, "-B", "-c", _RUN_SCRIPT, other_side.__file__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=2,  # This process's standard output is kept for results.
                env=_variables(),
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._answers, self._requests = self._socket.makefile("rb"), self._socket.makefile("wb")
        self._arrivals = select.poll()
        self._arrivals.register(self._socket, select.POLLIN)
        self.cpu_seconds = 0.0
        try:
            about = self._call("make", factory, name, {**kwargs, **overrides})
            self.observation_space, self.action_space = map(_space, about["spaces"])
        except BaseException:
            self.close()
            raise
        self.time_limit, self.render_mode = about["limit"], about["render_mode"]
        self.metadata = {"render_fps": about["fps"]} if about["fps"] else {}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._call("reset", seed, options)

    def step(self, action: Any) -> Any:
        return self._call("step", action)

    def render(self) -> Any:
        return self._call("render")

    def close(self) -> None:
        if self._socket.fileno() < 0:
            return
        for file in (self._requests, self._answers, self._socket):
            with suppress(OSError):
                file.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        with suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def _call(self, method: str, *arguments: Any) -> Any:
        try:
            other_side.send(self._requests, (method, *arguments))
            while not self._arrivals.poll(1000 * _TICK_SECONDS):
                if self._process.poll() is not None:  # A child of its own may keep the connection open.
                    raise EOFError
            value, error, self.cpu_seconds = other_side.receive(self._answers)
        except (EOFError, OSError, pickle.UnpicklingError):
            self.close()
            raise OtherPythonError(f"the simulator's process ended with status {self._process.returncode}.") from None
        if error is not None:
            is_missing_module = value and method == "make"
            raise (ImportError if is_missing_module else OtherPythonError)(f"in the other Python:\n{error}")
        return value


def _space(described: Mapping[str, Any]) -> Any:
    if described["type"] == "Dict":
        return gymnasium.spaces.Dict([(key, _space(part)) for key, part in described["parts"]])
    if described["type"] == "Tuple":
        return gymnasium.spaces.Tuple([_space(part) for part in described["parts"]])
    return getattr(gymnasium.spaces, described["type"])(**described["kwargs"])
