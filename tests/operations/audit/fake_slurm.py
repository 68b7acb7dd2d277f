"""Stand-ins for Slurm's commands, for what a real Slurm does too seldom or too slowly."""

import os
import time

NO_SUCH_JOB = "echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1"


class FakeSlurm:
    """A Slurm without accounts, which knows no job until it is told of one."""

    def __init__(self, folder):
        self.folder = folder
        self.began = int(time.time())
        self.rows = {}
        folder.mkdir()
        self.program("squeue", NO_SUCH_JOB)
        self.program("sacct", "echo 'Slurm accounting storage is disabled' >&2; exit 1")
        self.program("scancel", f'echo "$@" >>{folder}/cancelled')

    def program(self, name, text):
        (self.folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (self.folder / name).chmod(0o755)

    def job(self, state, job="77", *, reason="None", restarts=0, user=None, submitted=1):
        """From now on, `squeue --jobs` shows this job in that state."""
        user = os.getuid() if user is None else user
        self.rows[job] = f"{job}|{state}|{user}|{submitted}|{self.began}|{restarts}|{reason}|"
        rows = "\n".join(self.rows.values())
        self.program("squeue", f"case \"$*\" in *--jobs=*) echo '{rows}' ;; esac")

    @property
    def cancelled(self):
        path = self.folder / "cancelled"
        return path.read_text().split() if path.exists() else []
