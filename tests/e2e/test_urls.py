"""Skills and attachments by URL. Every URL here leads to the test's own server."""

import contextlib
import hashlib
import io
import zipfile
from urllib.parse import parse_qs, quote, urlsplit

import pytest

from harness.client import expect_error, expect_ok
from harness.fleet import Fleet
from harness.util import wait_for
from harness.web import Web

LIMIT = 1 << 20
ENDLESS = {"Content-Length": None, "Connection": "close"}


def archive():
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as packed:
        packed.writestr("pdf/SKILL.md", "---\nname: pdf\ndescription: Reads.\n---\nGo.\n")
    return out.getvalue()


def answer(request):
    url = urlsplit(request.path)
    query = {name: values[0] for name, values in parse_qs(url.query).items()}
    match url.path:
        case "/skill.zip":
            request.reply(body=archive())
        case "/to":
            request.reply(302, b"moved", {"Location": query["url"]})
        case "/loop":
            request.reply(307, headers={"Location": "loop?key=hunter2"})
        case "/named":
            headers = {"Content-Disposition": query["as"], "Content-Type": "text/csv; charset=x"}
            request.reply(body=b"a,b", headers=headers)
        case "/gone":
            request.reply(404, b"no such file")
        case "/cut":
            request.reply(body=b"x" * 1000, cut_at=10)
        case "/announced":
            request.reply(body=b"x", headers={"Content-Length": 1 << 40})
        case "/unannounced":
            request.reply(body=b"x" * (LIMIT + 1), headers=ENDLESS)
        case "/slow":
            request.reply(headers=ENDLESS)
            while not request.server.closing.wait(0.05):
                request.wfile.write(b"x")
        case "/chunked":
            chunks = b"400\r\n%b\r\n" % (b"x" * 1024) * (LIMIT // 1024) + b"0\r\n\r\n"
            request.reply(body=chunks, headers=ENDLESS | {"Transfer-Encoding": "chunked"})
        case "/until_closed":
            request.reply(body=b"x" * LIMIT, headers=ENDLESS)
        case "/empty":
            request.reply()
        case _:
            request.reply(body=b"x" * LIMIT)


@pytest.fixture
def web():
    with contextlib.closing(Web(answer)) as server:
        yield server


@pytest.fixture(scope="module")
def fleet(brokers, tmp_path_factory):
    settings = {"url_allow": ["127.0.0.1", "*.files.localhost"], "attachment_max_bytes": LIMIT}
    folder = tmp_path_factory.mktemp("fleet")
    with contextlib.closing(Fleet(brokers, folder, workers=1, **settings)) as shared:
        yield shared


def refusal(session, url):
    result = session.put("t", [{"name": "file", "url": url}])
    assert not result["files"] and "hunter2" not in str(result)
    return result["skipped"][0]


def test_a_skill_by_url_through_redirects(session, web):
    other = f"http://a.files.localhost:{web.server_port}/to?url=/skill.zip"
    result = expect_ok(session.register({"url": f"{web.url}/to?url={quote(other)}"}))
    assert result["skill_info"]["name"] == "pdf" and len(web.seen) == 3


def test_a_redirect_keeps_a_signed_query_as_it_is(session, web):
    target = "/a%20b?credential=a%2Fb%2Bc%3D&d=e+f"
    for location in (target, web.url + target):
        expect_ok(session.put("t", [{"url": f"{web.url}/to?url={quote(location, safe='')}"}]))
        assert web.seen[-1] == f"GET {target}"


def test_attachments_take_their_name_and_type_from_the_server(session, web):
    paths = [
        "/a/r%C3%A9sum%C3%A9+1.bin?key=hunter2",
        "/empty",
        "/named?as=" + quote('attachment; filename="../q 3.csv"'),
        "/named?as=" + quote("attachment; filename=x; filename*=UTF-8''%E6%97%A5"),
    ]
    files = expect_ok(session.put("t", [{"url": web.url + path} for path in paths]))["files"]
    assert [file["name"] for file in files] == ["résumé+1.bin", "empty", "q 3.csv", "日"]
    assert [file["size"] for file in files] == [LIMIT, 0, 3, 3]
    assert files[3]["mime"] == "text/csv"
    digest = hashlib.sha256(b"x" * LIMIT).hexdigest()
    assert session.sh("sha256sum inbox/t/r*").split()[0] == files[0]["sha256"] == digest


@pytest.mark.parametrize("path", ["/chunked", "/until_closed"])
def test_a_body_of_unknown_length_arrives_whole(session, web, path):
    files = expect_ok(session.put("t", [{"url": web.url + path}] * 10))["files"]
    assert {file["sha256"] for file in files} == {hashlib.sha256(b"x" * LIMIT).hexdigest()}


@pytest.mark.parametrize(
    ("path", "code", "words"),
    [
        ("/gone", "fetch_failed", "404"),
        ("/cut", "fetch_failed", "/cut"),
        ("/loop", "fetch_failed", "url_max_redirects"),
        ("/announced", "too_large", "attachment_max_bytes"),
        ("/unannounced", "too_large", "attachment_max_bytes"),
    ],
)
def test_a_failure_is_named_without_the_urls_secrets(session, web, path, code, words):
    skipped = refusal(session, f"http://me:hunter2@127.0.0.1:{web.server_port}{path}?key=hunter2")
    assert skipped["code"] == code and words in skipped["reason"]
    assert len(web.seen) == (6 if path == "/loop" else 1)


@pytest.mark.parametrize("redirected", [False, True])
@pytest.mark.parametrize(
    "url",
    [
        "http://localhost:{port}/x?key=hunter2",
        "http://files.localhost:{port}/x",
        "http://127.0.0.1:hunter2@localhost:{port}/x",
        "ftp://127.0.0.1:{port}/x",
        f"file://{__file__}",
    ],
    ids=["other", "bare_domain", "host_as_user", "ftp", "file"],
)
def test_only_allowed_hosts_are_asked(session, web, url, redirected):
    url = url.format(port=web.server_port)
    skipped = refusal(session, f"{web.url}/to?url={quote(url)}" if redirected else url)
    assert skipped["code"] == "url_not_allowed"
    assert web.connections == len(web.seen) == redirected


def test_no_host_is_allowed_by_default(new_fleet, web):
    result = new_fleet(workers=1).session().register({"url": f"{web.url}/skill.zip"})
    expect_error(result, "rejected", "url_not_allowed", "url_allow")
    assert not web.connections


def test_a_name_does_not_open_the_way_to_loopback(new_fleet, web):
    session = new_fleet(workers=1, url_allow="localhost").session()
    result = session.register({"url": f"http://localhost:{web.server_port}/skill.zip"})
    expect_error(result, "rejected", "url_not_allowed", "private address")
    assert not web.connections


def test_time_is_limited_and_proxy_variables_are_ignored(new_fleet, web):
    with contextlib.closing(Web(answer)) as proxy:
        env = {"http_proxy": proxy.url, "ALL_PROXY": proxy.url, "no_proxy": "", "NO_PROXY": ""}
        fleet = new_fleet(workers=1, url_allow="127.0.0.1", url_timeout_sec=5, env=env)
        result = fleet.session().register({"url": f"{web.url}/slow?key=hunter2"})
    expect_error(result, "failed", "fetch_failed", "url_timeout_sec")
    assert web.seen and not proxy.connections
    assert "/slow" in fleet.workers[0].log() and "hunter2" not in fleet.workers[0].log()


def test_a_cancel_stops_a_download(fleet, session, web):
    job = fleet.client.send(session.job("register", source={"url": f"{web.url}/slow"}))
    wait_for(lambda: web.seen, "the download")
    expect_ok(session.run("cancel", target=job))
    assert fleet.client.result(job)["status"] == "cancelled"
