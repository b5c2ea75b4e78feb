"""Long work as a generator, so that the analysis can do a slice of it between two frames.

It yields the effort of each step, where 1 is comparing a coat with one cow: about a microsecond. Effort is
counted and not timed, so a recording gives the same names on any machine.
"""

from collections.abc import Generator
from typing import TypeAlias, TypeVar

Result = TypeVar("Result")
Work: TypeAlias = Generator[int, None, Result]

SLICE = 50_000
SLICE_SECONDS = 0.15  # Of capture time between two slices, however many cameras there are.
QUERY = 100  # The effort of a look into the record.
PAIRS_A_UNIT = 50  # Of passes and cows, in one sweep over an array of them.
