"""Starts vLLM's render server, prints its answer to one request, and stops it: ask.py VLLM MODEL

The server's log goes to stderr. If the server ends before it answers, this exits as it did.
"""

import json
import subprocess
import sys
import time
import urllib.request

HOST = "127.0.0.1"
PORT = 8000
SECONDS_TO_START = 500
CHAT = {"messages": [{"role": "user", "content": "Is this server patched?"}]}

without_proxies = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def request(path, body=None):
    headers = {"Content-Type": "application/json"}
    sent = urllib.request.Request(f"http://{HOST}:{PORT}{path}", body, headers)
    with without_proxies.open(sent, timeout=60) as response:
        return response.read()


def is_healthy():
    try:
        request("/health")
    except OSError:
        return False
    return True


def main(vllm, model):
    command = [vllm, "launch", "render", model, "--host", HOST, "--port", str(PORT)]
    deadline = time.monotonic() + SECONDS_TO_START
    with subprocess.Popen(command, stdout=sys.stderr) as server:
        try:
            while not is_healthy():
                if server.poll() is not None:
                    return server.returncode or "The server ended without an answer."
                if time.monotonic() > deadline:
                    return f"The server did not start in {SECONDS_TO_START} seconds."
                time.sleep(0.2)
            answer = json.loads(request("/v1/chat/completions/render", json.dumps(CHAT).encode()))
            version = json.loads(request("/version"))["version"]
            print(json.dumps({"version": version, "token_ids": answer["token_ids"]}))
        finally:
            server.kill()
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
