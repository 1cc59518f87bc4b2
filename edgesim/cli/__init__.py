"""The `edgesim` command. Subcommands import `edgesim.api` lazily, so that `--help` is fast."""

import atexit
import contextlib
import gc
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import click

from edgesim.api.output import ResultWarning
from edgesim.cli.authoring import check_command, new_command
from edgesim.cli.benchmark import benchmark_command
from edgesim.cli.catalog import list_command
from edgesim.cli.encoding import install_ascii_fallback
from edgesim.cli.forecast import forecast_command
from edgesim.cli.plan import plan_command
from edgesim.cli.replay import replay_command
from edgesim.cli.report import report_command
from edgesim.cli.run import run_command
from edgesim.cli.tune import tune_command
from edgesim.common.errors import InputError
from edgesim.common.version import VERSION


class _Terminated(KeyboardInterrupt):
    """The process received SIGTERM."""


@contextlib.contextmanager
def _interrupt_on_sigterm() -> Iterator[None]:
    """Make SIGTERM clean up as Ctrl-C does. A second SIGTERM ends the process immediately."""

    def raise_terminated(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        raise _Terminated

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            previous_handler = signal.signal(signal.SIGTERM, raise_terminated)
            stack.callback(signal.signal, signal.SIGTERM, previous_handler)
        yield


class _CommandGroup(click.Group):
    """Converts expected exceptions to a message and an exit status."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        install_ascii_fallback()
        return super().main(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            # The commands print the same messages with their results.
            with (
                _interrupt_on_sigterm(),
                warnings.catch_warnings(action="ignore", category=ResultWarning),
            ):
                return super().invoke(ctx)
        except InputError as error:
            click.echo(f"Error: {error}", err=True)
            sys.exit(2)
        except MemoryError:
            click.echo("Error: out of memory. Use fewer jobs, cells or periods.", err=True)
            sys.exit(1)
        except KeyboardInterrupt as interrupt:
            click.echo(" ".join(["Interrupted.", *getattr(interrupt, "__notes__", ())]), err=True)
            sys.exit(143 if isinstance(interrupt, _Terminated) else 130)


def _skip_final_garbage_collection() -> None:
    """Avoid traversing every imported object at exit.

    triton, which torch's optimisers import, needs that collection to shut down cleanly.
    """
    if "triton" not in sys.modules:
        gc.freeze()


@click.group(
    cls=_CommandGroup,
    commands=[
        run_command,
        replay_command,
        forecast_command,
        plan_command,
        benchmark_command,
        tune_command,
        report_command,
        list_command,
        new_command,
        check_command,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(VERSION, prog_name="edgesim")
def main() -> None:
    """Simulate caching at the mobile edge.

    \b
    Examples:
      edgesim run                  # compare policies on the default scenario
      edgesim replay access.log    # hit ratios of your trace
      edgesim run --help           # the options of a command
    """
    gc.set_threshold(50_000)  # Imports create many objects and no garbage.
    atexit.register(_skip_final_garbage_collection)
