"""`edgesim list`."""

import inspect
import json
import re

import click

lazy from edgesim.api.catalog import BuiltInDescription, describe_built_in, list_built_ins

_PREFORMATTED_LINE = re.compile(r"^(?: |- |\d+\. )", re.MULTILINE)  # A list item or a formula.


def _write_description(formatter: click.HelpFormatter, description: BuiltInDescription) -> None:
    with formatter.section(f"{description.name} ({description.kind})"):
        # Click does not rewrap a paragraph that starts with a backspace character.
        formatter.write_text(
            "\n\n".join(
                f"\b\n{paragraph}" if _PREFORMATTED_LINE.search(paragraph) else paragraph
                for paragraph in description.text.split("\n\n")
            )
        )
        if description.settings is None:
            return
        formatter.write_paragraph()
        formatter.write_text("Settings:" if description.settings else "It has no settings.")
        for setting in description.settings:
            is_required = setting.default is inspect.Parameter.empty
            default = (
                "required" if is_required else f"default {json.dumps(setting.default, default=str)}"
            )
            with formatter.indentation():
                formatter.write_text(f"{setting.name} ({default}): {setting.allowed_values}")
                if setting.meaning:
                    with formatter.indentation(), formatter.indentation():
                        formatter.write_text(setting.meaning)


@click.command("list")
@click.argument("name", required=False)
def list_command(name: str | None) -> None:
    """List the built-ins, or describe one and its settings.

    Without NAME, it lists the built-in policies, placements, forecasters, workloads and scenarios.
    With NAME, it shows the type, default and meaning of each setting. A scenario gives settings as
    in {use: ewma, half_life: 2 h}.

    \b
    Examples:
      edgesim list
      edgesim list ewma
    """
    formatter = click.HelpFormatter()
    if name is None:
        for title, summaries in list_built_ins().items():
            with formatter.section(title):
                formatter.write_dl([(key.ljust(10), text) for key, text in summaries.items()])
    else:
        for description in describe_built_in(name):
            _write_description(formatter, description)
    click.echo(formatter.getvalue(), nl=False)
