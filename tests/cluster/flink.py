"""A standalone Flink cluster on loopback."""

import contextlib
import json
import urllib.request

from cluster import machines
from cluster.machines import Machines, wait_for
from support.offline import free_port

JARS = machines.JARS / "flink"
SETTINGS = {
    **dict.fromkeys(("jobmanager.rpc.address", "jobmanager.bind-host"), "127.0.0.1"),
    **dict.fromkeys(("rest.address", "rest.bind-address"), "127.0.0.1"),
    **dict.fromkeys(("taskmanager.host", "taskmanager.bind-host"), "127.0.0.1"),
    "taskmanager.network.sort-shuffle.min-buffers": 64,
    "restart-strategy.type": "fixed-delay",
    "restart-strategy.fixed-delay.attempts": 5,
    "restart-strategy.fixed-delay.delay": "5s",  # Beam takes three seconds to let go of a worker that died
    "classloader.resolve-order": "parent-first",  # so that classes stay compiled from job to job
    "heartbeat.interval": "1s",  # so that a lost task manager is missed soon
    "cluster.registration.error-delay": "500ms",  # the task managers start beside the job manager
    "taskmanager.numberOfTaskSlots": 2,
    # Flink's start scripts would work these out from a total.
    "taskmanager.cpu.cores": 1,
    **{f"taskmanager.memory.{pool}.heap.size": "256m" for pool in ("task", "framework")},
    **{f"taskmanager.memory.{pool}.off-heap.size": "128m" for pool in ("task", "framework")},
    **{
        f"taskmanager.memory.{p}.{end}": "128m" for p in ("network", "jvm-overhead") for end in ("min", "max")
    },
    **{f"taskmanager.memory.{pool}.size": "128m" for pool in ("managed", "jvm-metaspace")},
}


class Flink(Machines):
    def __init__(self, folder):
        super().__init__(folder)
        self.rest_port = free_port()
        ports = {"rest.port": self.rest_port, "jobmanager.rpc.port": free_port()}
        (folder / "config.yaml").write_text(json.dumps(SETTINGS | ports))
        entry = "org.apache.flink.runtime.entrypoint.StandaloneSessionClusterEntrypoint"
        self.machine("manager").java(JARS, entry, "--configDir", folder)

    def add_node(self):
        node, entry = self.new_node(), "org.apache.flink.runtime.taskexecutor.TaskManagerRunner"
        node.java(JARS, node.hosts, entry, "--configDir", self.folder)

    def ask(self, path, method="GET"):
        request = urllib.request.Request(f"http://127.0.0.1:{self.rest_port}/{path}", method=method)
        with urllib.request.urlopen(request, timeout=60) as reply:
            return json.load(reply)

    def cancel_jobs(self):
        for job in self.ask("jobs/overview")["jobs"]:
            if job["end-time"] < 0:
                self.ask(f"jobs/{job['jid']}", "PATCH")

    def wait_for_nodes(self, count):
        def ready():
            with contextlib.suppress(OSError):
                return self.ask("overview")["taskmanagers"] == count

        wait_for(f"{count} task managers", ready)

    def restarts(self):
        """How often Flink restarted tasks of the latest job."""
        job = max(self.ask("jobs/overview")["jobs"], key=lambda job: job["start-time"])
        return len(self.ask(f"jobs/{job['jid']}/exceptions")["exceptionHistory"]["entries"])

    def flags(self):
        """All that a user adds to the command."""
        jar = self.job_server(JARS, "org.apache.beam.runners.flink.FlinkJobServerDriver")
        runner = ["--runner=FlinkRunner", f"--flink_master=127.0.0.1:{self.rest_port}", "--parallelism=4"]
        return [*runner, f"--flink_job_server_jar={jar}", *self.pool_flags()]
