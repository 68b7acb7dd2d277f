"""GitHub's API for one pull request, on a stand-in server."""

import json

from tests.support.servers import Answer

PULL = "/repos/vllm-project/vllm/pulls/123"
LINK, HEAD = "https://github.com/vllm-project/vllm/pull/123", "ab" * 20


def pull_request(diff, title="Fix it", head=HEAD, base=None):
    def answer(request):
        about = {"title": title, "html_url": LINK, "head": {"sha": head}}
        if base:
            about["base"] = {"sha": base}
        return Answer(diff if "diff" in request.headers["Accept"] else json.dumps(about).encode())

    return answer
