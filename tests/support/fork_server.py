"""The program that `forking.py` starts. It loads the command, and forks for each run of it."""

import atexit
import gc
import importlib
import os
import pickle
import pkgutil
import socket
import sys

MODULES = ("vllm_patchkit.cli", "vllm_patchkit.operations.planning", "requests", "yaml")
WHOLE_PACKAGES = ("vllm_patchkit.cli.commands", "vllm_patchkit.edits", "vllm_patchkit.planner")
LARGEST_MESSAGE = 1 << 20


def load():
    """Imports what most runs need, and keeps the garbage collector from copying it in each."""
    for name in MODULES:
        importlib.import_module(name)
    for name in WHOLE_PACKAGES:
        for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
            importlib.import_module(module.name)
    gc.freeze()


def serve(connection):
    """Answers each request with a process id and then an exit code. It returns only in a child."""
    while True:
        message, streams, _, _ = socket.recv_fds(connection, LARGEST_MESSAGE, 3)
        if not message:
            sys.exit()
        child = os.fork()
        if child == 0:
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
        for stream in streams:
            os.close(stream)
        if child == 0:
            return pickle.loads(message)
        connection.send(b"%d" % child)
        _, status = os.waitpid(child, 0)
        connection.send(b"%d" % os.waitstatus_to_exitcode(status))


def become(command, environment, folder, umask):
    """Makes this process what a new one would be, and runs the command."""
    sys.argv[:] = command
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    os.umask(umask)
    sys.dont_write_bytecode = bool(environment.get("PYTHONDONTWRITEBYTECODE"))
    os.read(0, 1)  # the caller closes this pipe when the command may start
    try:
        importlib.import_module("vllm_patchkit.__main__").main()
    except SystemExit as ending:
        # The command has flushed its output. Unloading the modules takes longer than most runs.
        atexit.register(os._exit, ending.code or 0)


if __name__ == "__main__":
    sys.path[0] = os.path.dirname(sys.executable)  # the folder of the real command
    load()
    with socket.socket(fileno=int(sys.argv[1])) as connection:
        request = serve(connection)
    become(**request)
