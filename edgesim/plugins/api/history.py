"""The input of `Predictor.fit`: all periods of the training span."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgesim.kernel.requests import Requests
from edgesim.plugins.api.period import Period


@dataclass(frozen=True, eq=False, kw_only=True)
class History(Period):
    """The training span as one long `Period`, which starts at 0. `len` gives its request count.

    Attributes:
        index: The index of its last period.
        start: 0.
        end: The end of the span, in seconds from the start of the run.
        cells: The number of cells.
        catalogue: The items that are known at `end`.
        users: The users that are known at `end`.
        expected: None.
        periods: Each `Period` of the span, with the catalogue that was known at its end.
    """

    periods: Sequence[Period]


def join_periods(periods: Sequence[Period]) -> History:
    last = periods[-1]
    return History(
        index=last.index,
        start=0.0,
        end=last.end,
        cells=last.cells,
        catalogue=last.catalogue,
        users=last.users,
        _requests=Requests.concatenate(period._requests for period in periods),
        _context={
            name: np.concatenate([period._context[name] for period in periods])
            for name in last._context
        },
        periods=tuple(periods),
    )
