"""How `--help` looks: the list of commands by user, and each command's examples and options."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import click

# Most users of a command never need these, so its help only names them.
RARE_FLAGS = (
    "--no-builtin-catalog",
    "--ignore-fixed",
    "--allow-unmatched",
    "--no-link-check",
    "--lock-timeout",
    "--guard",
)


class CommandGroup(click.Group):
    """The main command. It lists `summaries`, by heading and name, and so imports no subcommand."""

    def __init__(self, *, summaries: Mapping[str, Mapping[str, str]], **keywords: Any) -> None:
        super().__init__(**keywords)
        self.summaries = summaries

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(len(name) for commands in self.summaries.values() for name in commands)
        for heading, commands in self.summaries.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), text) for name, text in commands.items()])


class Subcommand(click.Command):
    """A command whose help starts with `examples`, and only names its `rare` shared options."""

    def __init__(
        self, *, examples: Sequence[str], rare: Collection[str] = RARE_FLAGS, **keywords: Any
    ) -> None:
        super().__init__(**keywords)
        self.examples = examples
        self.rare = rare

    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples" if len(self.examples) > 1 else "Example"):
            for example in self.examples:
                # Not `write_text`: a wrapped line could not be pasted into a shell.
                formatter.write(f"  vllm-patchkit {example}\n")
        super().format_help_text(ctx, formatter)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = []
        rare_flags = []
        for parameter in self.get_params(ctx):
            if parameter.opts[0] in self.rare:
                rare_flags.append(parameter.opts[0])
            elif isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                rows.append(row)
        with formatter.section("Options"):
            formatter.write_dl(rows)
        if rare_flags:
            with formatter.section("Seldom needed, and described in `vllm-patchkit apply --help`"):
                for start in range(0, len(rare_flags), 4):  # `write_text` would break at a hyphen
                    formatter.write(f"  {'  '.join(rare_flags[start : start + 4])}\n")
