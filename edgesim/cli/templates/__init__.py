"""The templates that `edgesim new` writes."""

import shlex
from pathlib import Path

from edgesim.common.errors import ErrorCode, InputError
lazy from edgesim.api.catalog import read_bundled_scenarios

PLUGIN_KINDS = (
    "predictor",
    "request-predictor",
    "placement",
    "eviction",
    "admission",
    "abr",
    "forecaster",
    "workload",
    "agent",
)
_SWEEP_EXAMPLE = """\
# sweep:          # every policy runs at every combination of the values
#   network.cache: [0.1%, 0.25%, 1%]
"""


def write_template(name: str, kind: str | None) -> tuple[Path, str]:
    """Write a plug-in of `kind`, or a scenario. Return its path and the command that runs it."""
    path = Path(name)
    if not path.name:
        raise InputError(
            f"{name!r} is not a file name. Try `edgesim new study`.", ErrorCode.INVALID_VALUE
        )
    if name in PLUGIN_KINDS:
        path, kind = Path(f"my_{name.replace('-', '_')}.py"), kind or name
    if path.suffix == ".py" and not kind:
        kind = "predictor"
    if kind:
        path = path if path.suffix == ".py" else path.with_name(f"{path.name}.py")
        template = (
            Path(__file__).with_name(f"{kind.replace('-', '_')}.py").read_text(encoding="utf-8")
        )
        text = template.replace("THIS_FILE", path.name)
        command = f"edgesim check {shlex.quote(f'{path}:My{kind.title().replace("-", "")}')}"
    else:
        path = path if path.suffix in (".yaml", ".yml") else path.with_name(f"{path.name}.yaml")
        scenarios = read_bundled_scenarios()
        text = scenarios.get(path.stem) or scenarios["shot-noise"] + _SWEEP_EXAMPLE
        command = f"edgesim run {shlex.quote(str(path))}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Choose another name.",
            ErrorCode.OUTPUT_CONFLICT if path.exists() else ErrorCode.UNWRITABLE_OUTPUT,
        ) from None
    return path, command
