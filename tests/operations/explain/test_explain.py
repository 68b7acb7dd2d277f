import bz2
import codecs
import gzip
import lzma
import os
import shlex
import tracemalloc

import pytest

from tests.support.catalogs import replace
from tests.support.cli import CHECKOUT, COMMAND, patchkit, run
from tests.support.releases import release
from vllm_patchkit.operations.bundle.script import assemble
from vllm_patchkit.operations.explain import explain, reading

MSA, MNNVL = "msa-topk-contiguous", "mnnvl-oneshot-workspace"
SYMPTOM = b"q2k_indices must be contiguous with layout"
ERROR = b"[rank3]: ValueError: " + SYMPTOM + b" [head_kv, total_q, topK]"
WORKSPACE = b"The buffer size in the given workspace is insufficient for the given problem size"
LOG = b"starting\n" + ERROR + b"\nstopped\n"
COLOURED = LOG.replace(b"must", b"\x1b[01;31m\x1b[Kmust\x1b(B\x1b[m")
SPELLINGS = {
    "plain": LOG,
    "no final newline": b"\n" + ERROR,
    "coloured": COLOURED,
    "crlf": LOG.replace(b"\n", b"\r\n"),
    "progress bar": b"starting\n 10%\r 20%\r" + ERROR + b"\r 30%\n",
    "broken utf-8": b"\xc3\x28\xff" + LOG,
    "nul": b"starting\n" + b"\0" * 5000 + ERROR,
    "utf-16-le": codecs.BOM_UTF16_LE + COLOURED.decode().encode("utf-16-le"),
    "utf-16-be": codecs.BOM_UTF16_BE + LOG.decode().encode("utf-16-be"),
    "gzip": gzip.compress(COLOURED),
    "gzip members": gzip.compress(LOG[:40]) + gzip.compress(LOG[40:]),
}


@pytest.fixture
def log(tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/job.log").write_bytes(LOG)
    return tmp_path / "logs/job.log"


@pytest.mark.parametrize("chunk", [7, reading.CHUNK])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_finds_the_line(log, spelling, chunk, monkeypatch):
    monkeypatch.setattr(reading, "CHUNK", chunk)
    log.write_bytes(SPELLINGS[spelling])
    [cause] = explain([log]).patches
    assert (cause.id, cause.count) == (MSA, 1)
    assert (cause.hits[0].line, cause.hits[0].excerpt) == (2, ERROR.decode())


@pytest.mark.parametrize("chunk", [1, 13, 4096])
def test_chunk_borders_neither_lose_nor_repeat_a_hit(log, chunk, monkeypatch):
    monkeypatch.setattr(reading, "CHUNK", chunk)
    log.write_bytes(b"filler\n" * 1000 + COLOURED * 200)
    [cause] = explain(log).patches
    assert (cause.count, [hit.line for hit in cause.hits]) == (200, [1002, 1005, 1008])


def test_one_long_line_takes_little_memory(log):
    explain(log)
    log.write_bytes(b"x" * (32 << 20) + SYMPTOM + b"y" * (32 << 20))
    tracemalloc.start()
    [cause] = explain(log).patches
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20
    assert cause.hits[0].excerpt == f"...{'x' * 160}{SYMPTOM.decode()}{'y' * 160}..."


def test_many_ranks_give_a_short_report(log):
    for rank in range(63):
        log.with_name(f"rank{rank}.log").write_bytes(LOG + WORKSPACE)
    result = patchkit("explain", log.parent).exits(0)
    result.says(f"likely cause: {MSA}", f"likely cause: {MNNVL}", "64 hits in 64 logs", f"{log}:2")
    result.says("data-parallel attention", f"apply --with {MSA}", f"apply --patch {MSA}")
    assert len(result.out.splitlines()) < 40


def test_the_decode_error_is_another_bug(log):
    message = b"decode q2k_indices must be contiguous"
    source = release("0.24.0") / "vllm/third_party/fmha_sm100/cute/interface.py"
    assert b'ValueError("%b")' % message in source.read_bytes()
    log.write_bytes(b"ValueError: " + message + b"\n")
    document = patchkit("explain", log, "--json").exits(1).says("no known symptom").json
    assert (document["format"], document["patches"], document["error"]["exit_code"]) == (1, [], 1)


def test_a_missing_log_does_not_hide_hits(log):
    patchkit("explain", "absent.log", log).exits(2).says("absent.log: does not exist", MSA)
    document = patchkit("explain", "absent.log", log, "--json").exits(2).json
    assert document["patches"][0]["id"] == MSA
    assert document["error"]["problems"][0]["file"] == "absent.log"


def test_a_gzip_that_is_cut_short_keeps_its_hits(log):
    log.write_bytes(gzip.compress(LOG)[:-8])
    patchkit("explain", log).exits(4).says("cannot be read", MSA)


@pytest.mark.parametrize(
    ("program", "content"),
    [("xz", lzma.compress(LOG)), ("bzip2", bz2.compress(LOG)), ("bzip2", bz2.compress(LOG, 1))],
    ids=["xz", "bzip2", "bzip2 --fast"],
)
def test_another_compression_is_named(log, program, content):
    log.write_bytes(content)
    patchkit("explain", log).exits(4).says(f"{program} -dc")


def test_stdin_and_named_pipes(log):
    patchkit("explain", "-", input=gzip.compress(LOG)).exits(0).says("<stdin>:2")
    run("bash", "-c", '"$0" explain <(cat "$1")', COMMAND, log).exits(0).says(MSA)


def test_fifos_and_link_loops_in_a_folder(log):
    (inner := log.with_name("inner")).mkdir()
    os.mkfifo(inner / "fifo")
    for name, target in {"up": "..", "self": "self", "again": log, "gone": "nowhere"}.items():
        (inner / name).symlink_to(target)
    (inner / "deep.log").write_bytes(LOG)
    document = patchkit("explain", log.parent, log, "--json").exits(0).json
    assert (document["searched"], document["patches"][0]["count"]) == (2, 2)


def test_patchkits_own_files_do_not_count(log):
    own = {
        "explained.txt": patchkit("explain", log).raw,
        "explained.json": patchkit("explain", log, "--json").raw,
        "list.json": patchkit("list", "--json").raw,
        "patch.toml": b"why = '" + SYMPTOM + b"'",
        "copy.toml": (CHECKOUT / "patches" / MSA / "patch.toml").read_bytes(),
        "bundle.sh": assemble("frozen", [SYMPTOM.decode()], {}, {}),
    }
    log.unlink()
    for name, content in own.items():
        log.with_name(name).write_bytes(content)
    patchkit("explain", log.parent).exits(1)


def test_control_characters_from_a_log_are_spelt_out(log):
    log.with_name("a\nb\udcff.log").write_bytes(b"\x1b]0;title\x07\xe2\x80\xae" + ERROR)
    patchkit("explain", log.parent).exits(0).says(r"\x1b]0;title\x07\u202e", r"a\nb\udcff.log:1")


def test_the_suggested_commands_work(log, site, catalog):
    site.install({"vllm/a.py": "x = 1\n"})
    catalog.patch("mine", replace("x = 1", "x = 2"), symptoms="stopped")
    catalog.manifest("nine", versions="==9.0.0")
    folder = catalog.root.rename(catalog.root.with_name("it's mine"))
    options = ["--catalog", folder, "--no-builtin-catalog", "--target", site, "--json"]
    [cause] = patchkit("explain", log, *options).exits(0).json["patches"]
    for command in cause["commands"].values():
        patchkit(*shlex.split(command)[1:]).exits(0).says("mine")
    assert site.read("vllm/a.py") == "x = 2\n"
