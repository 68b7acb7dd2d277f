"""Times `explain` and `grep -F` on a generated log. Usage: large_log.py [GB]"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from vllm_patchkit.catalog import load_catalog

COMMAND = Path(sys.executable).with_name("vllm-patchkit")
SYMPTOMS = [text for patch in load_catalog().patches.values() for text in patch.symptoms]
PREFIXES = {
    "plain": "(Worker_TP{} pid=4242)",
    "coloured": "\x1b[1;36m(Worker_TP{} pid=4242)\x1b[0m",
}
LINE = " INFO 06-18 12:00:00 [loggers.py:259] Avg prompt throughput: {} tokens/s, Running: 8 reqs\n"


def generate(path, prefix, size):
    block = "".join(prefix.format(n % 8) + LINE.format(n) for n in range(10_000)).encode()
    with path.open("wb") as log:
        while log.tell() < size:
            log.write(block)
        log.write(f"ValueError: {SYMPTOMS[-1]}\n".encode())


def measure(*command):
    """Wall seconds, CPU seconds and peak MiB. Output is piped: grep cuts corners on /dev/null."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, env={**os.environ, "LC_ALL": "C"})
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main():
    size = float(sys.argv[1] if sys.argv[1:] else 2) * 1e9
    for name, prefix in PREFIXES.items():
        with tempfile.TemporaryDirectory() as folder:
            generate(log := Path(folder, "job.log"), prefix, size)
            grep_wall, grep_cpu, _ = measure("grep", "-nF", "\n".join(SYMPTOMS), log)
            wall, cpu, peak = measure(COMMAND, "explain", log)
        print(
            f"{name}: explain {wall:.1f} s ({cpu:.1f} CPU), grep {grep_wall:.1f} s "
            f"({grep_cpu:.1f} CPU), throughput {grep_wall / wall:.2f} of grep's, {peak:.0f} MiB"
        )


if __name__ == "__main__":
    main()
