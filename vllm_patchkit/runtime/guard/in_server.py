"""vllm-patchkit's guard: a process loads the patched code, or it stops.

This file is copied as it is, with one line of settings added at its end. A few lines that Python
runs as it starts (see `guard/files.py`) hand it the imports of the patched packages. It runs where
patchkit is not installed, so it imports nothing of patchkit's. `vllm-patchkit revert` takes it out.
"""

from __future__ import annotations

import hashlib
import json
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence
    from importlib.machinery import ModuleSpec
    from types import FrameType, ModuleType
    from typing import Any, NoReturn

    Problem = dict[str, Any]

SETTINGS: dict[str, Any] = {}  # docs/formats.md describes them

# These must work on a broken install, since they are what repairs it.
_NEVER_STOPPED = ("pip", "vllm_patchkit")
_WORDS_OF_A_QUERY = {"--version", "--help", "-h", "collect-env"}
_CLIENTS = (["-v"], ["chat"], ["complete"], ["bench", "serve"])  # `vllm` serves nothing with these
_SLURM_VARIABLES = {
    "job_id": "SLURM_JOB_ID",
    "step_id": "SLURM_STEP_ID",
    "node_id": "SLURM_NODEID",
    "proc_id": "SLURM_PROCID",
}
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # Slurm's ids from here on are of steps that srun did not start
_OWN_CACHE = "patchkit-"  # a cache's folder for one set of patches has this, and then digests
# A model's compiled graph may have traced any module of vLLM's but these.
_NEVER_COMPILED = ("entrypoints/", "reasoning/", "tokenizers/", "tool_parsers/", "v1/core/")

_being_found: set[str] = set()
_in_charge: dict[str, bool] = {}
_loaded: dict[str, bool] = {}  # each package that was seen to load, and whether as it was patched
_refused_at_start: list[Problem] = []
_chosen_caches: dict[str, str] = {}
_shadow_holds: list[int] = []


# The import hook


def find_spec(finder: Any, name: str, path: Sequence[str] | None, target: Any) -> ModuleSpec | None:
    """The spec that the other finders give, with a loader that checks before it loads."""
    if name in _being_found or not _is_in_charge(finder, name.partition(".")[0]):
        return None
    is_ray = name == "ray" and bool(SETTINGS["shadow"])
    if name not in SETTINGS["packages"] and not is_ray:
        _check_module(name)
        return None
    _being_found.add(name)
    try:
        finders = [each for each in sys.meta_path if hasattr(each, "find_spec")]
        spec = next(filter(None, (each.find_spec(name, path, target) for each in finders)), None)
    finally:
        _being_found.discard(name)
    if spec and spec.loader and name in SETTINGS["packages"]:
        spec.loader = _CheckingLoader(spec.loader)  # type: ignore[assignment]
    if spec and spec.loader and is_ray:
        spec.loader = _RayLoader(spec.loader)  # type: ignore[assignment]
    return spec


def _is_in_charge(finder: Any, package: str) -> bool:
    """Whether this guard decides on a package, where the process has several.

    The first on PYTHONPATH does, which the command was started with. Else the newest one does.
    """
    if package not in _in_charge:
        guards = [
            each
            for each in reversed(sys.meta_path)
            if package in getattr(each, "guarded_packages", ())
        ]
        _in_charge[package] = max(guards, key=_rank, default=finder) is finder
    return _in_charge[package]


def _rank(finder: Any) -> float:
    if finder.comes_first:
        return float("inf")
    return os.path.getmtime(finder.file) if os.path.exists(finder.file) else -1


class _LoaderWrapper:
    """A stand-in for a package's own loader."""

    def __init__(self, loader: Any) -> None:
        self.own_loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.own_loader, name)


class _CheckingLoader(_LoaderWrapper):
    def create_module(self, spec: Any) -> ModuleType | None:
        if spec.loader is self:
            spec.loader = self.own_loader
        _check_package(spec.name, spec.origin or "")
        module: ModuleType | None = self.own_loader.create_module(spec)
        return module


# The checks


def _check_package(name: str, origin: str) -> None:
    """Stops the process unless the package, and every patched file, is as it was patched."""
    place = origin
    if os.path.basename(origin).startswith("__init__."):
        place = os.path.dirname(origin)
    _hold_shadow()
    path = SETTINGS["packages"][name]
    is_patched_copy = bool(_patched_folder()) and _is_same_place(place, _location(path))
    if is_patched_copy:
        problems = list(_changed_files(SETTINGS["files"]))
    else:
        problems = list(_problems_of_other_copy(name, place))
    is_on = not _is_switched_off()
    if is_on and (problems or _refused_at_start):
        _stop(problems or _refused_at_start)
    _loaded[name] = is_patched_copy and not problems
    if _loaded[name]:
        _choose_caches(SETTINGS["caches"])
        if is_on and name == SETTINGS["main"]:
            _check_ray()
            _check_named_caches()
            _leave_receipt([], SETTINGS["digest"])
    elif problems and name == SETTINGS["main"] and SETTINGS["checks"] and not _is_query():
        # It was let through with other code, which an earlier good load must not hide from `audit`.
        _leave_receipt([], _sha256(ascii(problems).encode()))


def _check_module(name: str) -> None:
    """Checks a module as it is imported, which may be hours after its package was."""
    package = next((each for each in SETTINGS["packages"] if name.startswith(f"{each}.")), None)
    if package is None or package not in sys.modules:
        return
    if package not in _loaded:  # it came before the guard, or through a hook ahead of it
        _check_package(package, getattr(sys.modules[package], "__file__", None) or "")
    if not _loaded[package]:
        return
    stem = name.replace(".", "/")
    paths = [path for path in (f"{stem}.py", f"{stem}/__init__.py") if path in SETTINGS["files"]]
    problems = list(_changed_files(paths))
    if problems and not _is_switched_off():
        _stop(problems)
    # vLLM reads its variables at each use, so a launcher may set one after the import.
    _choose_caches([cache for cache in SETTINGS["caches"] if cache["variable"].startswith("VLLM_")])


def _is_switched_off() -> bool:
    """Whether the user has said so, or pip or patchkit is what imports the package."""
    if not SETTINGS["checks"]:
        return True
    if any(caller.partition(".")[0] in _NEVER_STOPPED for caller, _ in _callers()):
        return True
    return os.environ.get("PATCHKIT_SKIP_GUARD") == "1"


def _callers() -> Iterator[tuple[str, str]]:
    """The module and the function of each call that led here."""
    frame: FrameType | None = sys._getframe()
    while frame:
        yield str(frame.f_globals.get("__name__")), frame.f_code.co_name
        frame = frame.f_back


def _patched_folder() -> str:
    """The patched folder, which is a root or its shadow. It is "" where nothing was patched."""
    return _local(SETTINGS["home"]) if "home" in SETTINGS else os.path.dirname(__file__)


def _root() -> str:
    """The folder that the patching took for its target."""
    return _local(SETTINGS["shadow"]["source"]) if SETTINGS["shadow"] else _patched_folder()


def _location(path: str) -> str:
    """Where a watched file lies."""
    is_copied = SETTINGS["shadow"] and path.partition("/")[0] in SETTINGS["shadow"]["packages"]
    return os.path.join(_patched_folder() if is_copied else _root(), _local(path))


def _local(path: str) -> str:
    """A path from the settings, as this process must spell it in whichever locale it has."""
    return os.fsdecode(path.encode("utf-8", "surrogateescape"))


def _is_same_place(one: str, other: str) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _changed_files(paths: Iterable[str]) -> Iterator[Problem]:
    """A problem for each of these watched files that no longer has its hash."""
    for path in paths:
        expected, ids = SETTINGS["files"][path]
        location = _location(path)
        try:
            with open(location, "rb") as stream:
                found = _sha256(stream.read())
        except (FileNotFoundError, NotADirectoryError):
            found = None
        except OSError as error:
            message = f"cannot be read: {error.strerror}"
            yield _problem(location, ids, message, "give this user permission to read it")
            continue
        if found == expected:
            continue
        if SETTINGS["shadow"] and location.startswith(f"{_patched_folder()}/"):
            yield _changed_in_shadow(location, ids, _patched_folder())
            continue
        if path in SETTINGS.get("by_scripts", ()):
            if ids or not _is_dynamos_choice(path):
                yield _undone_script(location, ids)
            continue
        message = (
            "is not as the patching left it. The likely cause is that pip or uv has replaced its "
            "package since"
        )
        remedy = (
            "install packages before the patching (`bundle --before`), or patch again after them. "
            "To run an edit of your own, set PATCHKIT_SKIP_GUARD=1"
        )
        yield _problem(location, ids, message, remedy)


def _problems_of_other_copy(name: str, place: str) -> Iterator[Problem]:
    """Why a package may not be loaded from `place`. A whole shadow of the root may be."""
    path = SETTINGS["packages"][name]
    folder = place.removesuffix(path)
    copies = {} if SETTINGS["shadow"] else _copies_in_shadow(folder)
    if not copies.get(path.partition("/")[0]):
        yield _other_copy(name, place)
        return
    for copy in filter(None, copies.values()):
        for file, signature in copy["files"].items():
            location = os.path.join(folder, _local(file))
            status = os.stat(location) if os.path.exists(location) else None
            if status is None or [status.st_size, status.st_mtime_ns] != signature:
                yield _changed_in_shadow(location, [], folder)
    yield from _changed_files(
        file for file in SETTINGS["files"] if file.partition("/")[0] not in copies
    )


def _copies_in_shadow(folder: str) -> dict[str, Any]:
    """What the index says of each package, if the folder is a shadow of this root."""
    try:
        with open(os.path.join(folder, ".vllm-patchkit/shadow.json"), "rb") as stream:
            index = json.load(stream)
        is_ours = _patched_folder() and _is_same_place(_local(index["source"]), _patched_folder())
        return dict(index["packages"]) if is_ours else {}
    except (OSError, ValueError, LookupError, TypeError):
        return {}


def _other_copy(name: str, place: str) -> Problem:
    """The problem of a package that would be loaded from `place`, where it is not patched."""
    patched = _patched_folder()
    if not patched:
        message = f"this process would load {name} from here, but the patching found none"
        return _problem(place, [], message, "name this install with --target")
    inside = SETTINGS["packages"][name]
    watched = [ids for path, (_, ids) in SETTINGS["files"].items() if path.startswith(inside)]
    message = (
        f"this process would load {name} from here, and not from the patched {patched}. The likely "
        "cause is another venv, PYTHONPATH, the working folder, or an install after the patching"
    )
    remedy = "take that copy off the path; if it is the one to serve, patch it with --target"
    if not SETTINGS["shadow"]:
        remedy += f". `vllm-patchkit revert --target {patched}` takes this guard out"
    return _problem(place, sorted({each for ids in watched for each in ids}), message, remedy)


def _is_dynamos_choice(path: str) -> bool:
    """Whether this is of a package that a script has added, and whose version Dynamo has chosen.

    A common script says `pip install msgpack`, and srtctl then installs a Dynamo that pins that.
    """
    import re
    from importlib.metadata import distributions

    project = SETTINGS.get("added", {}).get(path)
    if not (project and any(distributions(name=project, path=[_root()]))):
        return False
    return any(
        re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower() == project
        for dynamo in distributions(name="ai-dynamo", path=[_root()])
        for requirement in dynamo.requires or ()
        if "extra ==" not in requirement
    )


def _undone_script(location: str, ids: Sequence[str]) -> Problem:
    message = (
        "is not as a setup script left it. The likely cause is that pip or uv has replaced its "
        "package since, as srtctl does when it installs Dynamo after the script"
    )
    remedy = (
        "turn the script into patches with `vllm-patchkit new --from-script`, which `submit` makes "
        "on the recipe's own Dynamo; or have the script install first what is installed later"
    )
    return _problem(location, ids, message, remedy)


def _changed_in_shadow(location: str, ids: Sequence[str], shadow: str) -> Problem:
    message = "was changed after the shadow was made"
    return _problem(location, ids, message, f"delete {shadow}, and patch again")


def _problem(file: str, ids: Sequence[str], message: str, remedy: str) -> Problem:
    patch = ", ".join(ids) or None
    return dict(message=message, remedy=remedy, patch=patch, file=file, line=None, excerpt=None)  # noqa: C408


def _describe(problem: Problem) -> str:
    return ": ".join(filter(None, (problem["patch"], problem["file"], problem["message"])))


def _printable(line: str) -> str:
    """The line with each character that would steer a terminal or hide text spelt out."""
    line = line.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)


def _stop(problems: list[Problem]) -> NoReturn:
    """Ends the process at once. An exception could be caught around the import."""
    if ("site", "main") in _callers():
        # `sitecustomize` runs in every Python, pip's and patchkit's too. They go on without the
        # package, and a program that asks for it again is stopped then.
        _refused_at_start[:] = problems
        raise ImportError(f"vllm-patchkit's guard refuses {_printable(_describe(problems[0]))}")
    lines = [f"error: {_describe(problem)}" for problem in problems[:20]]
    lines.append(f"  next: {problems[0]['remedy']}")
    lines.append(f"vllm-patchkit: the guard stopped {_program()}, which would lack its patches")
    try:
        os.write(2, "".join(f"{_printable(line)}\n" for line in lines).encode())
        sys.stdout.flush()
    finally:
        try:
            _leave_receipt(problems, None)
        finally:
            os._exit(1)


# Shadows, and Ray under one


def _hold_shadow() -> None:
    """Marks the shadow as in use while this process lives, so that no other run changes it."""
    if not SETTINGS["shadow"] or _shadow_holds:
        return
    import fcntl

    try:
        _shadow_holds.append(
            os.open(os.path.join(_patched_folder(), ".vllm-patchkit/users"), os.O_RDONLY)
        )
        fcntl.flock(_shadow_holds[0], fcntl.LOCK_SH)
    except OSError:
        pass  # a copy of the shadow on a file system without locks, where no run can write it


class _RayLoader(_LoaderWrapper):
    """Has `ray.init` end with the check of Ray's workers."""

    def exec_module(self, module: Any) -> None:
        import functools

        self.own_loader.exec_module(module)
        init = module.init

        @functools.wraps(init)
        def checked_init(*arguments: Any, **keywords: Any) -> Any:
            context = init(*arguments, **keywords)
            _check_ray()
            return context

        module.init = checked_init


def _check_ray() -> None:
    """Stops a server that has joined a Ray cluster in which some node lacks this shadow.

    Ray's workers have the PYTHONPATH of `ray start`, whatever the server's is.
    """
    ray: Any = sys.modules.get("ray")
    if not (SETTINGS["shadow"] and _loaded.get(SETTINGS["main"]) and hasattr(ray, "init")):
        return
    if not SETTINGS["shadow"]["packages"]:
        return  # nothing needed a copy
    if not ray.is_initialized() or _program() == "default_worker.py" or _is_switched_off():
        return
    digests_of_guards = ray.remote(
        lambda: [getattr(each, "guarded_digest", None) for each in __import__("sys").meta_path]
    )
    on_node = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
    answers = {}
    for node in ray.nodes():
        if node["Alive"]:
            there = {"num_cpus": 0, "scheduling_strategy": on_node(node["NodeID"], soft=False)}
            answers[digests_of_guards.options(**there).remote()] = node["NodeManagerAddress"]
    lacking = [host for ask, host in answers.items() if SETTINGS["digest"] not in ray.get(ask)]
    if lacking:
        message = f"Ray's workers on {', '.join(lacking)} were not started with these patches"
        remedy = "on every node, patch with `--shadow DIR -- ray start ...`"
        _stop([_problem(_patched_folder(), [], message, remedy)])


# Caches


def _choose_caches(caches: list[dict[str, Any]]) -> None:
    """Points each cache's variable to the folder for these patches. See `caches.py`."""
    for cache in caches:
        variable = cache["variable"]
        value = os.environ.get(variable, "")
        if _chosen_caches.get(variable) == value:
            continue
        if _is_own_cache(os.path.basename(value)):  # inherited, perhaps from another machine
            value = os.environ[variable] = os.path.dirname(value).removesuffix(cache["inside"])
        defaults = [os.path.expandvars(each) for each in cache["defaults"]]
        usual = value or next((each for each in defaults if not each.startswith("$")), None)
        if usual and cache["own"]:
            usual = os.path.abspath(os.path.expanduser(usual))
            value = os.environ[variable] = _own_cache(cache, usual)
        _chosen_caches[variable] = value


def _is_own_cache(name: str) -> bool:
    digests = name.removeprefix(_OWN_CACHE)
    return digests != name and len(digests) >= 16 and not digests.strip("0123456789abcdef-")


def _own_cache(cache: dict[str, Any], value: str) -> str:
    """The value of a cache's variable for these patches, given its usual one."""
    if all(digest in value for digest in cache["own"].values()):
        return value  # it lies within a folder for these patches already
    usual = value + cache["inside"]
    try:
        return _make_own_cache(cache, usual, usual)
    except OSError as error:
        if not any(os.path.exists(os.path.join(usual, part)) for part in cache["own"]):
            return value  # it is empty and cannot be written, so it serves nobody's code
        message = f"may hold other code's builds, and cannot be written: {error.strerror}"
    try:
        import tempfile

        return _make_own_cache(cache, usual, tempfile.mkdtemp() + cache["inside"])
    except OSError:
        remedy = f"set {cache['variable']} to a folder that can be written"
        _stop([_problem(usual, [], message, remedy)])


def _make_own_cache(cache: dict[str, Any], usual: str, parent: str) -> str:
    """Makes the folder for these patches, with links to what they leave valid in the usual one."""
    own = cache["own"]
    folder = os.path.join(parent, _OWN_CACHE + "-".join(own.values()))
    inside = folder + cache["inside"]
    os.makedirs(inside, exist_ok=True)
    links = {name: os.path.join(usual, name) for name in cache["shared"]}
    if "" not in own and os.path.isdir(usual):
        names = [name for name in os.listdir(usual) if not _is_own_cache(name)]
        links |= {name: os.path.join(usual, name) for name in names}
    # Each part goes by its own digest, so that a patch to one leaves the others warm.
    links |= {part: os.path.join(parent, _OWN_CACHE + own[part], part) for part in own if part}
    for name, target in links.items():
        link = os.path.join(inside, name)
        try:
            if not os.path.lexists(target):
                os.makedirs(target, exist_ok=True)
            if not os.path.lexists(link):
                # It is relative, since the next container may mount the cache elsewhere.
                there = os.path.join(os.path.realpath(os.path.dirname(target)), name)
                os.symlink(os.path.relpath(there, os.path.realpath(inside)), link)
        except OSError:
            pass  # another process was quicker, or else that part starts cold
    return folder


def _check_named_caches() -> None:
    """Stops a server whose command line names stored code, unless the name has these patches'.

    vLLM takes a snapshot, or the graphs in a `cache_dir`, whatever sources they were made from.
    """
    applied = {each["id"] for each in SETTINGS["report"]["patches"] if each["state"] == "applied"}
    if not applied or _is_query():
        return
    mark = _OWN_CACHE + SETTINGS["digest"][:16]
    words = sys.argv[1:]
    if words[:2] == ["snapshot", "restore"] and not any(mark in word for word in words):
        message = "a snapshot has the code that it was made with, which may lack these patches"
        remedy = f"use `vllm serve`, or make the snapshot with these patches in a folder {mark}"
        _stop([_problem("", sorted(applied), message, remedy)])
    compiled = {
        each
        for path, (_, ids) in SETTINGS["files"].items()
        if path.startswith("vllm/") and not path.removeprefix("vllm/").startswith(_NEVER_COMPILED)
        for each in applied.intersection(ids)
    }
    for folder in _cache_dirs(words) if compiled else ():
        if mark not in folder:
            message = "this cache_dir may hold graphs that were compiled without these patches"
            remedy = (
                "take cache_dir out of the compilation config (VLLM_CACHE_ROOT moves the cache "
                f"too), or set it to {os.path.join(folder, mark)}"
            )
            _stop([_problem(folder, sorted(compiled), message, remedy)])


def _cache_dirs(words: Sequence[str]) -> Iterator[str]:
    """Each `cache_dir` that vLLM's options, or the file of its `--config`, give to the compiler."""
    import re

    for word, following in zip(words, [*words[1:], ""], strict=False):
        option, equals, value = word.partition("=")
        option, _, key = option.partition(".")
        value = value if equals else following
        text = ""
        if option.replace("_", "-") in ("--compilation-config", "-cc"):
            text = f"{key}: {value}" if key else value
        elif option == "--config" and os.path.isfile(value) and os.access(value, os.R_OK):
            with open(value, "rb") as stream:
                text = re.sub(r"(?m)(^|\s)#.*", "", os.fsdecode(stream.read()))
            text = text.partition("compilation")[2]
        for folder in re.findall(r"""(?<![\w-])cache_dir["']?\s*: *["']?([^"',}\n]*)""", text):
            if folder.strip():
                yield folder.strip()


# Receipts


def _program() -> str:
    """The name of the running program, without its arguments, which may hold a key."""
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    if spec:
        return str(spec.name).removesuffix(".__main__")
    if sys.argv[0] == "-m":  # the module's packages are still being imported
        return sys.orig_argv[-len(sys.argv)]
    if sys.argv[0] in ("", "-", "-c"):
        return os.path.basename(sys.executable)
    return os.path.basename(sys.argv[0])


def _is_query() -> bool:
    """Whether the process only takes a look, as `python -c` and `vllm --version` do."""
    if _program().partition(".")[0] in (*_NEVER_STOPPED, "pip3", "vllm-patchkit"):
        return True  # its `sitecustomize` imports the package
    words = [word.partition("=")[0] for word in sys.argv[1:]]
    if _program() == "vllm" and any(words[: len(start)] == start for start in _CLIENTS):
        return True
    # A spawned worker starts with -c too, but has its parent's sys.argv by now.
    return sys.argv[0] in ("", "-", "-c") or bool(_WORDS_OF_A_QUERY.intersection(words))


def _leave_receipt(problems: list[Problem], digest: str | None) -> None:
    """Leaves a receipt of each failure, and of each program's first load in a task's patching.

    A load's receipt has the keys of a patching's, and:

    - `program`: the program's name.
    - `probe`: true if the process is no server (see `_is_query`). Earlier guards left it out.
    - `root` and `digest`: exactly those of the patching, under a shadow too. So with `host` they
      tie a load to the patching of that root, in whichever step or task that took place.
      Other code, which PATCHKIT_SKIP_GUARD has let through, has another digest.
    - `report.shadow`: the shadow's folder, as in the patching's report, if the load is from one.
    """
    if not SETTINGS["receipts"]:
        return
    folder = _local(SETTINGS["receipts"])
    try:
        receipt = _new_receipt(problems, digest)
        task = "-".join(filter(None, [receipt["host"], *receipt["slurm"].values()]))
        task = "".join(char if char.isalnum() or char in "._-" else "_" for char in task)[:120]
        root = _sha256(receipt["root"].encode("utf-8", "surrogateescape"))[:8]
        os.makedirs(folder, exist_ok=True)
        names = sorted(os.listdir(folder))
        mark = os.urandom(6).hex()
        partial = os.path.join(folder, f".patchkit-{mark}.partial")
        if not problems:
            # The name is the same for all of a program's processes, until the next patching.
            of_root = [name for name in names if f"-{root}-patch-" in name]
            of_task = [name for name in of_root if name.startswith(f"patchkit-{task}-{root}-")]
            same = [of_task or of_root, _program(), _is_query(), digest, SETTINGS]
            mark = _sha256(ascii(same).encode())[:12]
        name = f"patchkit-{task}-{root}-load-{mark}.json"
        if name not in names:
            with open(partial, "x") as stream:
                stream.write(json.dumps(receipt, indent=2) + "\n")
            os.replace(partial, os.path.join(folder, name))
    except OSError as error:
        # The server is patched, and `audit` fails for want of this receipt.
        warning = f"warning: no receipt was written to {folder}: {error.strerror}"
        print(_printable(warning), file=sys.stderr)


def _new_receipt(problems: list[Problem], digest: str | None) -> dict[str, Any]:
    """A receipt of this moment, in the form of `receipts._new_receipt`. A test compares the two."""
    root = _root() or "/"
    report = {**SETTINGS["report"], "target": {**SETTINGS["report"]["target"], "location": root}}
    if SETTINGS["shadow"]:
        report["shadow"] = _patched_folder()
    if problems:
        message = "\n".join(map(_describe, problems))
        report["error"] = {"exit_code": 1, "message": message, "problems": problems}
    now = time.time_ns()
    status = os.stat(root)
    real_root = os.fsencode(os.path.realpath(root)).decode("utf-8", "surrogateescape")
    return {
        "format": 1,
        "stage": "load",
        "host": os.uname().nodename,
        "slurm": {key: os.environ.get(variable) for key, variable in _SLURM_VARIABLES.items()},
        **_slurm_counts(),
        "root": f"{status.st_dev}:{status.st_ino}:{real_root}",
        "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now // 10**9)),
        "time_ns": now,
        "exit_code": 1 if problems else 0,
        "digest": digest,
        "report": report,
        "program": _program(),
        "probe": _is_query(),
    }


def _slurm_counts() -> dict[str, int | None]:
    step, tasks = _number("SLURM_STEP_ID"), None
    if step is not None and step < _FIRST_SPECIAL_STEP:
        tasks = _number("SLURM_STEP_NUM_TASKS") or _number("SLURM_NTASKS")
    return {"step_tasks": tasks, "job_nodes": _number("SLURM_JOB_NUM_NODES")}


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else None
