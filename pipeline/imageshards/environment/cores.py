"""How many threads a worker process may keep busy."""

import functools


@functools.cache
def usable_cores() -> int:
    """Within the process's affinity and its container's limit."""
    from joblib import cpu_count

    return int(cpu_count())


def threads_for(processes: int | None) -> int:
    """This process's share, among so many on the machine. None means one process for each core."""
    return max(1, usable_cores() // processes) if processes else 1
