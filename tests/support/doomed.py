"""A job that kills its own process with SIGKILL just before its Nth change to the storage."""

import itertools
import multiprocessing
import os
import signal
import threading

BATCH_SIZE = 4


def _work(flags, environment, fatal, log):
    os.environ.update(environment)
    import imageshards
    from imageshards.models.engines.base import Engine
    from imageshards.storage import gcs, local, s3

    changes, lock = itertools.count(), threading.Lock()

    def note(line):
        with open(log, "a") as file:
            print(line, file=file)

    def change(what):
        if "/done-" in what:  # progress is written by the clock, and would shift the count from run to run
            return
        with lock:
            if next(changes) == fatal:
                os.kill(os.getpid(), signal.SIGKILL)
            note(f"change {what}")

    def watched(step):
        last = -2 if step.__name__ in ("delete", "move") else -1  # a version follows the path
        return lambda *args: (change(f"{step.__name__} {args[last]}"), step(*args))[1]

    # A local write is killed with its bytes written and not yet renamed.
    os.replace, local.Disk.delete = watched(os.replace), watched(local.Disk.delete)
    for name in ("create", "move", "delete"):
        for system in (gcs.CloudStorage, s3.S3):
            setattr(system, name, watched(getattr(system, name)))
    submit = Engine.submit
    Engine.submit = lambda engine, images: (note(f"embed {len(images)}"), submit(engine, images))[1]
    imageshards.run(**flags)


def run_until(fatal, flags, log):
    """Returns the exit code, the changes that were made, and how many images the model was given."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["imageshards.launch.launch", "imageshards.storage.gcs", "boto3"])
    log.write_text("")
    process = context.Process(target=_work, args=(flags, dict(os.environ), fatal, log))
    process.start()
    process.join()
    lines = [line.split(" ", 1) for line in log.read_text().splitlines()]
    changes = [rest for kind, rest in lines if kind == "change"]
    return process.exitcode, changes, sum(int(rest) for kind, rest in lines if kind == "embed")
