"""Small git repositories that stand in for a clone of vLLM."""

import os
import subprocess

from tests.support.sites import as_bytes

_SETTINGS = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_AUTHOR_NAME": "Test",
    "GIT_AUTHOR_EMAIL": "test@example.invalid",
    "GIT_AUTHOR_DATE": "2026-01-02T12:00:00Z",
    "GIT_COMMITTER_NAME": "Test",
    "GIT_COMMITTER_EMAIL": "test@example.invalid",
    "GIT_COMMITTER_DATE": "2026-03-04T12:00:00Z",
}


class Repository:
    def __init__(self, root):
        self.root = root

    @classmethod
    def create(cls, root, *options):
        root.mkdir(parents=True)
        repository = cls(root)
        repository.git("init", "--quiet", "--initial-branch=main", *options)
        return repository

    def git(self, *arguments):
        environment = {name: text for name, text in os.environ.items() if name[:4] != "GIT_"}
        command = ["git", "-C", self.root, *arguments]
        done = subprocess.run(command, env=environment | _SETTINGS, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self, message, files=()):
        """Commits these files, where None deletes one, and returns the commit's hash."""
        for path, content in dict(files).items():
            file = self.root / path
            if content is None:
                file.unlink()
            else:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(as_bytes(content))
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", message)
        return self.git("rev-parse", "HEAD")

    def cloned(self, root, *options):
        self.git("config", "uploadpack.allowFilter", "true")
        self.git("config", "uploadpack.allowAnySHA1InWant", "true")
        self.git("clone", "--quiet", *options, self.root.as_uri(), root)
        return Repository(root)

    def at(self, revision):
        """The name of a target."""
        return f"git:{self.root}@{revision}"

    def snapshot(self):
        """The time of the last change of each file and folder, and the bytes of each file."""
        return {
            path: (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes())
            for path in [self.root, *self.root.rglob("*")]
        }
