"""`edgesim.load`."""

import os

from edgesim.api.results import ForecastResults, Results
from edgesim.results.loader import load_results
from edgesim.results.run_data import RunData


def load(folder: str | os.PathLike[str], baseline: str | None = None) -> Results | ForecastResults:
    """Load the results that `run` or `forecast` saved. No file is changed or executed.

    Args:
        folder: The output directory of `run` or `forecast`.
        baseline: The policy that the differences in `summary` are taken from. The default is the
            first policy.

    Returns:
        `Results` or `ForecastResults`. A table that an older edgesim did not write is empty.

    Raises:
        InputError: `folder` holds no results, or they are corrupt or from a newer edgesim.
    """
    data = load_results(folder, baseline)
    return (Results if isinstance(data, RunData) else ForecastResults).from_frame(data)
