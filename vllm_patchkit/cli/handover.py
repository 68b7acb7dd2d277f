"""Reads the CMD of `apply -- CMD...`, and the words after `--` of any other subcommand."""

from __future__ import annotations

import click

_KEY = "vllm_patchkit.command"


class CommandWithProgram(click.Command):
    """A subcommand that takes a program to run after `--`. A stray argument is never run."""

    usage_piece = "[-- CMD...]"

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--" in args:
            split = args.index("--")
            args, ctx.meta[_KEY] = args[:split], args[split + 1 :]
            if not ctx.meta[_KEY] and not ctx.resilient_parsing:
                ctx.fail("no command follows --")
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), self.usage_piece]


class CommandWithSrtctlOptions(CommandWithProgram):
    """A subcommand that hands the words after `--` to srtctl."""

    usage_piece = "[-- SRTCTL_OPTIONS...]"


def given_program() -> list[str]:
    """The words after `--`."""
    command: list[str] = click.get_current_context().meta.get(_KEY, [])
    return command
