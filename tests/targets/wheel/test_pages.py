"""Any index page that pip accepts is accepted."""

import json
from urllib.parse import quote

import pytest

from tests.support.servers import Answer
from tests.targets.wheel.hosting import SOURCE, filename, make_wheel, read
from vllm_patchkit.runtime.errors import SystemFailureError

WHEEL = make_wheel()
URL = f"/simple/files/{filename()}"
WRONG_HASH = "0" * 64


def serve_json(server, page):
    headers = {"Content-Type": "application/vnd.pypi.simple.v1+json"}
    server.serve("/simple/vllm/", Answer(json.dumps(page).encode(), headers=headers))


def serve_html(server, text, charset="utf-8"):
    headers = {"Content-Type": f"text/html; charset={charset}"}
    server.serve("/simple/vllm/", Answer(text.encode(charset), headers=headers))


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"yanked": None},
        {"yanked": "a reason"},
        {"hashes": None},
        {"hashes": {"sha256": None, "blake2b": "00"}},
        {"filename": None},
        {"filename": "download"},
        {"upload-time": "yesterday", "requires-python": "", "core-metadata": 1, "new-key": []},
    ],
    ids=str,
)
def test_a_file_needs_only_its_address(index, server, keys):
    index.add(WHEEL)
    serve_json(server, {"files": [{"filename": "no address"}, {"url": URL, **keys}]})
    assert read() == SOURCE


@pytest.mark.parametrize("size", [0, -1, None, True, "12", 1.5, []], ids=repr)
def test_a_size_that_is_none_is_unknown(index, size):
    index.add(WHEEL, size=size)
    assert read() == SOURCE
    assert index.wheel_requests[0]["Range"].startswith("bytes=-")


@pytest.mark.parametrize("size", [1, len(WHEEL) - 1, len(WHEEL) + 1])
def test_a_wrong_size(index, size):
    index.add(WHEEL, size=size)
    assert read() == SOURCE


def test_a_size_far_past_the_end(index):
    index.add(WHEEL, Answer(status=416), index.ranged(WHEEL), size=1 << 40)
    assert read() == SOURCE


@pytest.mark.parametrize("meta", [None, {}, {"api-version": "2.0"}], ids=str)
def test_any_meta(index, server, meta):
    index.add(WHEEL)
    serve_json(server, {"meta": meta, "files": index.files})
    assert read() == SOURCE


@pytest.mark.parametrize("page", [{}, {"files": []}, {"files": {}}], ids=str)
def test_a_page_without_files(index, server, page):
    serve_json(server, page)
    with pytest.raises(SystemFailureError, match="no wheel of vLLM"):
        read()


@pytest.mark.parametrize(
    "text",
    [
        f'<a href="{URL}">download</a>',
        f"<A HREF={URL}>",
        f'<a name="top"><a href><a href="http://[">x</a><a href="{URL}?a=1&amp;b=2"/>',
        f'<base href="../files/"><base href="/other/"><a href="{filename()}">x</a>',
        f'<a href="{filename()}">x</a><base target="_top"><base href="/simple/files/">',
        f'<meta name="pypi:repository-version" content="2.0"><a href="{URL}#egg=vllm">x</a>',
    ],
)
def test_html(index, server, text):
    index.add(WHEEL)
    serve_html(server, text)
    assert read() == SOURCE


@pytest.mark.parametrize("charset", ["latin-1", "utf-16"])
def test_character_sets(index, server, charset):
    index.add(WHEEL)
    serve_html(server, f'<a href="{URL}">t\xe9l\xe9charger</a>', charset)
    assert read() == SOURCE


def test_the_name_is_in_the_address_or_else_in_the_text(index, server):
    local = server.serve("/" + quote(filename("8.0+cu129")), index.ranged(make_wheel(b"8")))
    nameless = server.serve("/17", index.ranged(WHEEL))
    serve_html(server, f'<a href="{local}">x</a><a href="{nameless}"> <b>{filename()}</b></a><br>.')
    assert (read("8.0"), read()) == (b"8", SOURCE)


@pytest.mark.parametrize("fragment", [f"sha256={WRONG_HASH}", f"egg=vllm&md5={WRONG_HASH}"])
def test_a_hash_in_the_address_is_checked(index, server, fragment):
    index.add(WHEEL, WHEEL)
    serve_html(server, f'<a href="{URL}#{fragment}">x</a>')
    with pytest.raises(SystemFailureError, match=f"the index says {WRONG_HASH}"):
        read()
    serve_json(server, {"files": [{"url": f"{URL}#{fragment}"}]})
    with pytest.raises(SystemFailureError, match=f"the index says {WRONG_HASH}"):
        read()


@pytest.mark.parametrize("mark", ["data-yanked", 'data-yanked=""', 'data-yanked="broken"'])
def test_a_yanked_link_comes_last(index, server, mark):
    index.add(WHEEL).add(make_wheel(b"yanked"), name=filename(build="2"))
    yanked = f'<a href="../files/{filename(build="2")}" {mark}>x</a>'
    serve_html(server, f'{yanked}<a href="{URL}">x</a>')
    assert read() == SOURCE
