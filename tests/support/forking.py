"""Runs the command in a process that is forked from one that has loaded it already.

Starting Python and importing the libraries is most of what a short run costs. A forked run is still
a process of its own, with its own variables, folder, output and exit code.
"""

import atexit
import functools
import itertools
import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path

from tests.support.effort import LONG

# What Python reads as it starts, which is too early for a forked process.
_READ_AT_START = re.compile(r"PYTHON(?!DONTWRITEBYTECODE)|LANG|LC_|LD_|TZ$")


def _read_at_start(environment):
    return {name: value for name, value in environment.items() if _READ_AT_START.match(name)}


_USERS_ENVIRONMENT = dict(os.environ)
# Forked processes share a hash seed. Two servers take turns, so that a run and its rerun do not.
_turns = itertools.cycle([0, 1])


def can_fork(environment):
    """Whether a forked process would act as a new one does with these variables."""
    if LONG or "COVERAGE_PROCESS_CONFIG" in _USERS_ENVIRONMENT or sys.platform != "linux":
        return False
    if threading.current_thread() is not threading.main_thread():
        return False  # a server runs one command at a time
    return _read_at_start(environment) == _read_at_start(_USERS_ENVIRONMENT)


def run(command, environment, timeout, cwd=None, watcher=nullcontext):
    """As `subprocess.run` with captured output and no input.

    The command runs within the context `watcher(pid)`.
    """
    server = _server(next(_turns))
    umask = os.umask(0o022)
    os.umask(umask)
    folder = os.path.abspath(cwd or os.getcwd())
    request = {"command": command, "environment": environment, "folder": folder, "umask": umask}
    (its_stdin, stdin), (stdout, its_stdout), (stderr, its_stderr) = os.pipe(), os.pipe(), os.pipe()
    its_streams = [its_stdin, its_stdout, its_stderr]
    socket.send_fds(server, [pickle.dumps(request)], its_streams)
    for stream in its_streams:
        os.close(stream)
    pid = _next_number(server)

    with ThreadPoolExecutor() as pool:
        output = [pool.submit(_read_all, stream) for stream in (stdout, stderr)]
        exit_code = pool.submit(_next_number, server)
        try:
            with watcher(pid):
                os.close(stdin)
                exit_code.result(timeout)
        finally:
            if not exit_code.done():
                os.kill(pid, signal.SIGKILL)
    return subprocess.CompletedProcess(command, exit_code.result(), *(o.result() for o in output))


def run_under_strace(options, command, timeout=300):
    """As `strace OPTIONS COMMAND`. A forked run's calls are counted from after the imports."""
    command = [os.fspath(word) for word in command]
    # Only root may be sure of the right to trace a process that is not its child.
    if os.geteuid() != 0 or not can_fork(os.environ):
        return subprocess.run(["strace", *options, *command], capture_output=True, timeout=timeout)

    @contextmanager
    def strace(pid):
        tracer = subprocess.Popen(["strace", *options, "-p", str(pid)], stderr=subprocess.PIPE)
        try:
            first_line = tracer.stderr.readline()
            assert b"attached" in first_line, first_line
            yield
        except BaseException:
            tracer.kill()
            raise
        finally:
            tracer.communicate()

    return run(command, dict(os.environ), timeout, watcher=strace)


@functools.cache
def _server(_turn):
    """A connection to a new server, which ends when this process does."""
    ours, its = socket.socketpair(type=socket.SOCK_SEQPACKET)
    program = Path(__file__).with_name("fork_server.py")
    with its:
        process = subprocess.Popen(
            [sys.executable, program, str(its.fileno())],
            pass_fds=[its.fileno()],
            env=_USERS_ENVIRONMENT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    atexit.register(process.communicate)
    atexit.register(ours.close)
    return ours


def _next_number(server):
    message = server.recv(32)
    assert message, "the command cannot be imported; run vllm-patchkit to see why"
    return int(message)


def _read_all(descriptor):
    with open(descriptor, "rb") as stream:
        return stream.read()
