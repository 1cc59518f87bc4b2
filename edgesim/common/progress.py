"""A progress bar on standard error."""

import contextlib
from collections.abc import Callable, Iterator

lazy from rich import progress
lazy from rich.console import Console

type ProgressCallback = Callable[[str, float], None]  # Takes a label and the fraction done.


@contextlib.contextmanager
def open_progress_bar(is_enabled: bool) -> Iterator[ProgressCallback]:
    """Yield a callback that updates the bar. It has no effect unless `is_enabled` is set."""
    if not is_enabled:
        yield lambda _label, _fraction: None
        return
    console = Console(stderr=True)
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not (console.is_terminal or console.is_jupyter),
    ) as bar:
        task = bar.add_task("Preparing (the first run compiles the kernel)", total=1)
        yield lambda label, fraction: bar.update(task, description=label, completed=fraction)
