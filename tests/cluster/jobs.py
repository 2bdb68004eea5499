"""Running the command on a cluster."""

import subprocess
import sys

ROWS = 700


def start(cluster, launcher, flags, stderr=subprocess.PIPE):
    ours = [f"--{name}={value}" for name, value in flags.items()]
    command = [sys.executable, "-m", "imageshards", "run", "--model=./model", *ours, *cluster.flags()]
    return launcher.start(*command, stdout=subprocess.PIPE, stderr=stderr, text=True)


def succeed(process):
    summary, errors = process.communicate(timeout=600)
    assert process.returncode == 0, errors
    return summary
