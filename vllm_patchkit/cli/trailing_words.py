"""Reads the words after `--`: the CMD of `apply`, and srtctl's options for `submit`."""

from __future__ import annotations

import click

from vllm_patchkit.cli.help import Subcommand
from vllm_patchkit.runtime.errors import Problem, UsageError

_KEY = "vllm_patchkit.trailing_words"


class CommandWithProgram(Subcommand):
    """A subcommand that takes a program to run after `--`. A stray argument is never run."""

    usage_piece = "[-- CMD...]"
    when_empty = "no command follows --"

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--" in args:
            split = args.index("--")
            args, ctx.meta[_KEY] = args[:split], args[split + 1 :]
            if not ctx.meta[_KEY] and not ctx.resilient_parsing:
                ctx.fail(self.when_empty)
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), self.usage_piece]


class CommandWithSrtctlOptions(CommandWithProgram):
    """A subcommand that hands the words after `--` to srtctl."""

    usage_piece = "[-- SRTCTL_OPTIONS...]"
    when_empty = "no option for srtctl follows --"

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Imported here, since `apply` loads this module too.
        from vllm_patchkit.srtctl.command_line import COMMON_OPTIONS

        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            name = error.option_name
            if name in COMMON_OPTIONS:
                problem = Problem(f"{name} is an option of srtctl", "put it after `--`")
            else:
                remedy = "see `vllm-patchkit submit --help`; if it is srtctl's, put it after `--`"
                problem = Problem(error.format_message(), remedy)
            raise UsageError(problem) from None


def trailing_words() -> list[str]:
    """The words after `--` of the command that is running."""
    words: list[str] = click.get_current_context().meta.get(_KEY, [])
    return words
