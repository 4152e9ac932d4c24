"""Hosts for tests: network namespaces that reach nothing but each other. They have no names, so they cannot collide."""

import itertools
import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
from troubled import until

import rollbook as rb


class Started:
    """A process, with its output in files."""

    def __init__(self, line, stem, **options):
        self._out, self._err = stem.with_suffix(".out"), stem.with_suffix(".err")
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(line, stdin=subprocess.DEVNULL, stdout=out, stderr=err, **options)

    @property
    def stderr(self):
        return self._err.read_text()

    def says(self, text):
        until(lambda: self.process.poll() is not None or text in self.stderr, 300)
        assert text in self.stderr, self.stderr

    def ends(self, status=0):
        """Wait for it, and give what it printed."""
        until(lambda: self.process.poll() is not None, 240)
        assert self.process.returncode == status, self.stderr
        return self._out.read_text()

    def result(self):
        return json.loads(self.ends())


class Host:
    """A context manager. Leaving it kills all that was started in the namespace."""

    def __init__(self, folder):
        self.folder, self._numbers, self._started = Path(folder), itertools.count(), []
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("DASK_")}
        self.env = {name: value for name, value in self.env.items() if not name.lower().endswith("_proxy")}
        line = ["unshare", "--net", "sh", "-c", "echo ready && exec cat"]
        self._holder = subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout.readline(), "these tests need the right to make network namespaces"
        self.pid, self._namespace = self._holder.pid, os.readlink(f"/proc/{self._holder.pid}/ns/net")
        assert self._namespace != os.readlink("/proc/self/ns/net")
        self._enter = ["nsenter", f"--net=/proc/{self.pid}/ns/net"]
        self.run("ip", "link", "set", "lo", "up")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        while inside := [process for process in self.processes() if process.pid != self.pid]:
            for process in inside:
                with suppress(psutil.Error):
                    process.kill()
        for started in self._started:
            started.process.wait()
            print(f"--- {started.process.args[2:]}\n{started.stderr[-3000:]}")  # Shown if the test has failed.
        self._holder.communicate()

    def processes(self):
        for process in psutil.process_iter():
            with suppress(OSError):
                if os.readlink(f"/proc/{process.pid}/ns/net") == self._namespace:
                    yield process

    def run(self, *line, check=True):
        options = {"capture_output": True, "text": True, "env": self.env, "cwd": self.folder, "timeout": 240}
        done = subprocess.run([*self._enter, *map(str, line)], **options)
        assert not (check and done.returncode), done.stderr
        return done

    def start(self, *line):
        stem = self.folder / f"process-{self.pid}-{next(self._numbers)}"
        self._started.append(Started([*self._enter, *map(str, line)], stem, env=self.env, cwd=self.folder))
        return self._started[-1]

    def rollbook(self, *arguments):
        return self.start(sys.executable, "-m", "rollbook", *arguments)

    def dask(self, *arguments, host="127.0.0.1"):
        options = ["--host", host, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        return self.start(sys.executable, "-m", "dask", *arguments, *options)

    def join(self, switch, address):
        """Plug this host's `eth0` into a host that has a bridge called `switch`."""
        port = f"port{self.pid}"
        switch.run("ip", "link", "add", port, "type", "veth", "peer", "name", "eth0", "netns", self.pid)
        switch.run("ip", "link", "set", port, "master", "switch", "up")
        self.run("ip", "address", "add", f"{address}/24", "dev", "eth0")
        self.run("ip", "link", "set", "eth0", "up")

    def plug(self, switch, *, is_in):
        """Cut or restore its link at the switch, so that its packets vanish."""
        switch.run("ip", "link", "set", f"port{self.pid}", *(["master", "switch"] if is_in else ["nomaster"]))


def undisturbed(job):
    """The datasets that the job gives on threads, once its fault has been used up."""
    return rb.run(job, store=job.with_name("undisturbed"))["datasets"]
