"""The cores that this process may use, and how its threads share them."""

import math
import os

CORES = len(os.sched_getaffinity(0))
_NICE_STEP = 1.25  # Linux gives a thread this many times less for each step.


def give_way(threads: int) -> None:
    """Call this in each of so many threads. Together they then claim no more than one thread a core would."""
    os.nice(max(0, round(math.log(threads / CORES, _NICE_STEP))))
