"""Machines on loopback, which are folders and process groups."""

import contextlib
import os
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import psutil

from support.offline import free_port

JARS = Path(__file__).parents[2] / ".cluster"
JAVA = [
    *("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"),
    *(f"--add-opens=java.base/java.{name}=ALL-UNNAMED" for name in ("lang", "lang.invoke", "util", "nio")),
    "--add-opens=java.base/sun.nio.ch=ALL-UNNAMED",
]


def wait_for(what, check, job=None, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        assert not job or job.poll() is None, f"the job ended before {what}"
        time.sleep(0.1)
    return found


class Machine:
    """Processes with their own working, temporary and cache folders."""

    def __init__(self, folder):
        self.folder, self.processes = folder, []
        (folder / "tmp").mkdir(parents=True)

    def start(self, *command, environment=None, **more):
        own = {
            "HOME": str(self.folder),
            "TMPDIR": str(self.folder / "tmp"),
            "IMAGESHARDS_CACHE": str(self.folder / "cache"),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        }
        with open(self.folder / "log", "a") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log} | more
            variables = os.environ | own | (environment or {})
            process = subprocess.Popen(command, cwd=self.folder, env=variables, process_group=0, **streams)
        self.processes.append(process)
        return process

    def java(self, jars, *arguments, **more):
        return self.start(
            "java", *JAVA, f"-Djava.io.tmpdir={self.folder}/tmp", "-cp", f"{jars}/*", *arguments, **more
        )

    def stop(self):
        while self.processes:
            with self.processes.pop() as process, contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


class Machines(contextlib.ExitStack):
    """A manager, and nodes that each have a pool of Python workers."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.pool_port, self.nodes = folder, free_port(), []

    def machine(self, name):
        machine = Machine(self.folder / name)
        self.callback(machine.stop)
        return machine

    def new_node(self):
        """With `hosts`, the flag by which its Java finds its own pool."""
        node = self.machine(f"node-{len(self.nodes)}")
        self.nodes.append(node)
        # A job names one address for all pools. Real machines use localhost; here each resolves its own.
        address = f"127.0.0.{len(self.nodes) + 1}"
        (node.folder / "hosts").write_text(f"{address} pool\n127.0.0.1 localhost {os.uname().nodename}\n")
        node.hosts = f"-Djdk.net.hosts.file={node.folder}/hosts"
        node.pool = node.start(
            sys.executable, Path(__file__).with_name("pool.py"), f"{address}:{self.pool_port}"
        )
        return node

    def cancel_jobs(self):
        """Those that do not end with their launcher."""

    def job_server(self, jars, main):
        jar = self.folder / "job-server.jar"
        with zipfile.ZipFile(jar, "w") as archive:
            # A manifest's lines are short, and go on after a space.
            paths = "".join(f"{path.as_uri()} " for path in sorted(jars.glob("*.jar")))
            lines = "\n ".join(paths[start : start + 50] for start in range(0, len(paths), 50))
            archive.writestr("META-INF/MANIFEST.MF", f"Main-Class: {main}\nClass-Path: {lines}\n")
        return jar

    def pool_flags(self, *properties):
        java = (f"--job_server_jvm_property={flag}" for flag in (*JAVA, *properties))
        return ["--environment_type=EXTERNAL", f"--environment_config=pool:{self.pool_port}", *java]


def workers(node):
    return [child for child in psutil.Process(node.pool.pid).children() if child.status() != "zombie"]
