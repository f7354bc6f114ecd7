"""Previews in headless Chromium."""

import contextlib
import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from harness.client import expect_ok
from harness.fleet import Fleet
from harness.previews import Preview, preview_settings, serve_previews, start_app
from harness.util import PATIENCE, public_folder

INDEX = '<!doctype html><h1></h1><script type="module" src="/main.js"></script>'
MAIN = "document.querySelector('h1').textContent = '{}'; import.meta.hot.accept()"
WEBSOCKET = """url => new Promise(done => {
    const link = new WebSocket(url.replace("http", "ws") + "/ws");
    link.onopen = () => link.send("hi");
    link.onmessage = message => done(message.data);
    link.onerror = () => done("refused");
})"""


@pytest.fixture(scope="module")
def fleet(brokers, tmp_path_factory):
    """Its ports share a site, as they do under a real domain. Its sandboxes have Node and Vite."""
    if not (modules := os.environ.get("BOXFLEET_TEST_VITE")):
        pytest.skip("needs Vite, which scripts/test installs")
    with public_folder() as tools:
        shutil.copytree(modules, tools / "node_modules", symlinks=True)
        node = Path(shutil.which("node")).resolve().parent.parent
        mounts = [{"source": str(tools), "target": "/opt/tools"}]
        mounts += [{"source": str(node), "target": "/opt/node"}]
        options = preview_settings(domain="preview.localhost")
        options |= {"workers": 1, "profiles": {"default": {"mounts": mounts, "memory_mb": 1024}}}
        with contextlib.closing(
            Fleet(brokers, tmp_path_factory.mktemp("fleet"), **options)
        ) as made:
            yield made


@pytest.fixture(scope="module")
def gateway(fleet):
    return serve_previews(fleet)


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE * 1000)
        yield context.new_page()


def open_app(fleet, gateway):
    app = Preview(gateway, fleet.session(), 8000)
    app.log = start_app(app.session)
    app.page_url = app.url.replace("/?", "/page?")
    return app


def test_vite_reloads_a_module_in_place(fleet, gateway, page):
    session = fleet.session()
    expect_ok(session.file("write", "index.html", content=INDEX))
    expect_ok(session.file("write", "main.js", content=MAIN.format("first")))
    vite = ["/opt/node/bin/node", "/opt/tools/node_modules/vite/bin/vite.js"]
    session.spawn("vite", argv=vite).expect("5173")
    with page.expect_console_message(lambda note: "[vite] connected" in note.text):
        page.goto(Preview(gateway, session, 5173).url)
    expect(page.locator("h1")).to_have_text("first")
    page.evaluate("window.mark = 'not reloaded'")
    expect_ok(session.file("write", "main.js", content=MAIN.format("second")))
    expect(page.locator("h1")).to_have_text("second")
    assert page.evaluate("window.mark") == "not reloaded"


def test_a_page_finds_no_token_and_cannot_use_another_port(fleet, gateway, page):
    victim, hostile = open_app(fleet, gateway), open_app(fleet, gateway)
    page.goto(victim.page_url)
    assert page.evaluate(WEBSOCKET, victim.origin) == "hi"
    page.goto(hostile.page_url)
    found = page.evaluate("""async () => JSON.stringify([
        location.href, document.cookie, document.referrer, performance.getEntries(),
        navigation.entries().map(entry => entry.url), await (await fetch("/echo")).text()])""")
    assert "/page" in found and "boxfleet_token" not in found and hostile.token not in found
    register = "navigator.serviceWorker.register('/worker.js').then(() => 'registered', String)"
    assert "403" in page.evaluate(register)

    assert page.evaluate(WEBSOCKET, victim.origin) == "refused"
    post = "url => fetch(url, {method: 'POST', mode: 'no-cors', credentials: 'include'})"
    page.evaluate(post, f"{victim.origin}/attack")
    page.evaluate("url => { location = url }", f"{victim.origin}/link")
    victim.log.expect("GET /link")
    assert "/attack" not in victim.session.process("read", "web-8000")["stdout"]


def test_a_preview_works_in_another_sites_iframe(fleet, gateway, page):
    app = open_app(fleet, gateway)
    frame = f'<iframe src="{app.page_url}"></iframe>'
    page.goto(f"{gateway.url}/healthz")
    page.set_content(frame)
    expect(page.frame_locator("iframe").locator("p")).to_have_text("the page")
    assert page.frames[1].evaluate(WEBSOCKET, app.origin) == "hi"
