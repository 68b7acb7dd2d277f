"""`apply -- CMD...`: the process becomes CMD, so that signals and the exit code are CMD's own."""

from __future__ import annotations

import os
import signal
import sys
from typing import NoReturn

import click

from vllm_patchkit.runtime.console import drop_unwritten_output, log
from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.runtime.locate import which

_KEY = "vllm_patchkit.command"


class CommandWithProgram(click.Command):
    """A subcommand that takes a program to run after `--`. A stray argument is never run."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--" in args:
            split = args.index("--")
            args, ctx.meta[_KEY] = args[:split], args[split + 1 :]
            if not ctx.meta[_KEY] and not ctx.resilient_parsing:
                ctx.fail("no command follows --")
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- CMD...]"]


def given_program() -> list[str]:
    """The words after `--`, checked before anything is written."""
    command: list[str] = click.get_current_context().meta.get(_KEY, [])
    if command and which(command[0]) is None:
        message = f"the command {command[0]!r} is not found, or is not executable"
        raise SystemFailureError(Problem(message, "correct its name, or PATH"))
    return command


def become(command: list[str], first_on_path: str | None) -> NoReturn:
    """Replaces this process with the command. `first_on_path` then leads its PYTHONPATH."""
    environment = dict(os.environ)
    if first_on_path:
        folders = [first_on_path, environment.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        message = f"the patches are in place, but {command[0]} did not start: {error.strerror}"
        log(sys.stderr, [f"error: {message}"])
        drop_unwritten_output()
        sys.exit(SystemFailureError.exit_code)
