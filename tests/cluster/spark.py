"""A standalone Spark cluster on loopback."""

import contextlib
import json
import urllib.request

from cluster import machines
from cluster.machines import JAVA, Machines, wait_for
from support.offline import free_port

JARS = machines.JARS / "spark"
DEPLOY = "org.apache.spark.deploy"


class Spark(Machines):
    def __init__(self, folder):
        super().__init__(folder)
        self.port, self.page_port, home = free_port(), free_port(), folder / "home"
        home.mkdir()
        (home / "jars").symlink_to(JARS)
        self.environment = {
            "SPARK_HOME": str(home),
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_SCALA_VERSION": "2.12",
        }
        ports = "--port", str(self.port), "--webui-port", str(self.page_port)
        self.machine("master").java(
            JARS, f"{DEPLOY}.master.Master", "--host", "127.0.0.1", *ports, environment=self.environment
        )

    def add_node(self):
        node = self.new_node()
        share = (
            "--cores",
            "2",
            "--memory",
            "1g",
            "--webui-port",
            str(free_port()),
            "--work-dir",
            node.folder / "work",
        )
        environment = self.environment | {"JAVA_TOOL_OPTIONS": node.hosts}  # its executors inherit that
        node.java(
            JARS, f"{DEPLOY}.worker.Worker", *share, f"spark://127.0.0.1:{self.port}", environment=environment
        )

    def wait_for_nodes(self, count):
        def ready():
            with (
                contextlib.suppress(OSError),
                urllib.request.urlopen(f"http://127.0.0.1:{self.page_port}/json/") as reply,
            ):
                return json.load(reply)["aliveworkers"] == count

        wait_for(f"{count} workers", ready)

    def flags(self):
        """All that a user adds to the command. The cache gets next to no memory."""
        jar = self.job_server(JARS, "org.apache.beam.runners.spark.SparkJobServerDriver")
        settings = {
            "spark.executor.extraJavaOptions": " ".join(JAVA[1:]),
            "spark.executor.memory": "512m",
            "spark.memory.fraction": "0.01",
            "spark.default.parallelism": "4",
            "spark.driver.host": "127.0.0.1",
            "spark.ui.enabled": "false",
        }
        runner = ["--runner=SparkRunner", f"--spark_master_url=spark://127.0.0.1:{self.port}"]
        return [
            *runner,
            f"--spark_job_server_jar={jar}",
            *self.pool_flags(*(f"-D{k}={v}" for k, v in settings.items())),
        ]
