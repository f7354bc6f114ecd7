"""The dashboard's page, in headless Chromium, read through a Redis user that can only read."""

import contextlib
import itertools
import re
import signal

import pytest
from playwright.sync_api import expect

from harness.client import expect_ok
from harness.gateway import add_gateway
from harness.monitoring import Dashboard, lose_a_job, viewer_url
from harness.skills import contents
from harness.util import PATIENCE, suspend, wait_for

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>&amp;"


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a fleet's page. It must throw nothing, and ask no other server."""
    faults = []
    with contextlib.ExitStack() as stack:

        def open_page(fleet, **options):
            dashboard = stack.enter_context(
                contextlib.closing(Dashboard(tmp_path, viewer_url(fleet)))
            )
            home = f"http://{dashboard.address}/"
            page = stack.enter_context(browser.new_context(**options)).new_page()
            page.set_default_timeout(PATIENCE * 1000)
            page.on("pageerror", faults.append)
            page.on("dialog", faults.append)
            page.on("console", lambda note: "Policy" in note.text and faults.append(note.text))
            page.on("request", lambda sent: sent.url.startswith(home) or faults.append(sent.url))
            page.goto(home)
            page.dashboard = dashboard
            return page

        yield open_page
    assert not faults


def rows(page, table):
    return page.locator(f"#{table} tbody tr")


def test_latency_is_the_jobs_own_and_its_axis_fits(new_fleet, visit):
    fleet = new_fleet(workers=1)
    timings = fleet.session().exec("sleep 1.01")["timings_ms"]  # just over a Prometheus bound

    def samples():
        return [each for _, each in fleet.redis.xrange("bf:history") if "ran_p50_ms" in each]

    [sample] = wait_for(samples, "a sample with the job")
    for percent in (50, 95, 99):
        assert float(sample[f"ran_p{percent}_ms"]) == pytest.approx(timings["ran"], rel=0.04)

    fleet.redis.xadd("bf:history", sample | {"total_p99_ms": 70000})
    plot = visit(fleet).locator("#latency .plot")
    expect(plot).to_contain_text("1.33 min")
    assert plot.evaluate(
        "plot => [...plot.querySelectorAll('text')].every(t => t.getBBox().x >= 0)"
    )


def test_a_healthy_fleet_with_its_history_sessions_and_skills(fleet, visit):
    session = fleet.session("chat-42", tenant="acme")
    digest = expect_ok(session.register(contents()))["skill_info"]["digest"]
    signature = expect_ok(session.activate("pdf"))["mount_signature"]
    fleet.session("other").sh("true")

    def has_history():
        session.sh("sleep 0.1")
        for (before, _), (_, sample) in itertools.pairwise(fleet.redis.xrange("bf:history")):
            if float(sample.get("ran_p95_ms", 0)) > 90:
                return before

    # The pointer will be nearest to the first point, which is drawn from the second sample.
    oldest = wait_for(has_history, "a sample with a sleep")
    fleet.redis.xtrim("bf:history", minid=oldest, approximate=False)
    page = visit(fleet)
    expect(page.get_by_role("status")).to_contain_text("The fleet is healthy")
    assert page.locator("#throughput .line, #latency .line").count() >= 4
    page.get_by_role("button", name="ran", exact=True).click()
    page.locator("#latency .plot").hover()
    expect(page.locator("#latency .legend")).to_contain_text(re.compile(r"p95(\d{3} ms|[\d.]+ s)"))
    expect(page.locator("#stages li[data-tone=ok]")).to_have_count(5)
    expect(rows(page, "workers")).to_contain_text(["w1ready1 / 256", "w2ready1 / 256"])
    expect(rows(page, "schedulers")).to_contain_text(["s1ready0, 1, 2, 3"])
    expect(rows(page, "skills")).to_have_text([f"pdfacme{digest}"])

    owner, short = fleet.worker_of(session).name, signature[7:15]
    page.get_by_label("Search sessions").fill("CHAT-4")
    expect(rows(page, "sessions")).to_have_text([re.compile(f"chat-42acmeidle{owner}")])
    expect(rows(page, "sessions")).to_contain_text(f"pdf{short}{short} ✓")
    fleet.redis.hset("bf:session:acme:chat-42", "staged_signature", "sha256:" + "0" * 64)
    expect(rows(page, "sessions")).to_contain_text(f"pdf{short}00000000 differs")

    page.locator("#workers button", has_not_text=owner).click()
    expect(rows(page, "sessions")).to_have_text([re.compile("^otherdefault")])
    page.get_by_label("Search skills").fill("xlsx")
    expect(rows(page, "skills")).to_have_text(["No skill matches."])


def test_gateways_are_shown_while_there_are_any(fleet, visit):
    page = visit(fleet)
    expect(rows(page, "schedulers")).to_contain_text(["s1"])
    expect(page.locator("#gateways")).to_be_hidden()
    gateway = add_gateway(fleet)
    row = f"{gateway.daemon.name}ready00127.0.0.1:{gateway.port}"
    expect(rows(page, "gateways")).to_contain_text([row])
    expect(page.locator("#gateways")).to_be_visible()
    gateway.daemon.stop()
    expect(page.locator("#gateways")).to_be_hidden()


def test_text_of_users_stays_text(fleet, visit):
    session = fleet.session(MARKUP + "*[", id=MARKUP)
    lose_a_job(fleet, session)
    page = visit(fleet, color_scheme="dark", viewport={"width": 390, "height": 800})
    expect(page.locator("#failures li")).to_contain_text(f"Job {MARKUP} lost")
    expect(page.locator("[data-where=results]")).to_contain_text("Results: warning")
    page.locator("#failures button").click()
    expect(page.locator("#sessions small")).to_have_text("1 found")
    expect(rows(page, "sessions").locator("td").first).to_have_text(session.name)
    assert page.locator("body img, body script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_it_says_where_the_problem_is(new_fleet, visit):
    fleet = new_fleet(workers=1, lease_sec=3)
    fleet.session("left-behind").sh("true")
    page = visit(fleet)
    verdict = page.get_by_role("status")
    expect(verdict).to_contain_text("healthy")

    fleet.workers[0].kill()
    fleet.session("newcomer").start("true")
    expect(verdict).to_contain_text("No worker takes jobs")
    expect(verdict).to_contain_text("1 orphaned session")
    expect(verdict).to_contain_text("No worker has room for 1 session of profile default")
    expect(page.locator("#stages h2")).to_have_text(
        ["Kafka", "Schedulers", "Queues in Redis: warning", "Workers: critical", "Results"]
    )
    for among, name in (("orphaned", "left-behind"), ("waiting", "newcomer")):
        page.get_by_label("Which sessions").select_option(among)
        expect(rows(page, "sessions")).to_have_text([re.compile(f"^{name}default{among}")])

    suspend(fleet.server.process)
    try:
        expect(verdict).to_contain_text(re.compile("Redis (does not answer|cannot be read)"))
    finally:
        fleet.server.process.send_signal(signal.SIGCONT)
    fleet.server.stop()
    expect(verdict).to_contain_text(f"Redis at 127.0.0.1:{fleet.server.port} is not available")
    expect(page.locator("#freshness")).to_contain_text("As of")
    fleet.server.start()
    viewer_url(fleet)
    expect(page.locator("#freshness")).to_contain_text("Live")
    page.dashboard.close()
    expect(verdict).to_contain_text("The dashboard's server is out of reach")


CLONE = """
local fields = redis.call('HGETALL', KEYS[1])
for n = tonumber(ARGV[1]), tonumber(ARGV[2]) do
  redis.call('HSET', 'bf:session:many:chat-' .. n, unpack(fields))
  redis.call('ZADD', 'bf:sessions', n, 'many:chat-' .. n)
end
"""


def test_100_000_sessions_cost_a_few_commands_and_a_search_small_steps(new_fleet, visit):
    fleet = new_fleet(workers=1)
    model = fleet.session("model")
    model.sh("true")
    expect_ok(model.op("hibernate"))
    fleet.await_state(model, "hibernated")
    for first in range(1, 100_000, 5000):
        fleet.redis.eval(CLONE, 1, "bf:session:default:model", first, first + 4999)

    def calls(command):
        return fleet.redis.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)

    page = visit(fleet)
    expect(page.locator("#sessions small")).to_have_text("the latest 10 of 100,001")
    page.locator("#sessions .more").click()
    expect(rows(page, "sessions")).to_have_count(40)
    page.get_by_label("Search sessions").fill("chat")
    expect(page.locator("#sessions small")).to_have_text("the latest 10 of at least 999 found")
    assert calls("zscan") == 0 and calls("hmget") < 10_000

    page.get_by_label("Search sessions").fill("chat-7777")
    expect(page.locator("#sessions small")).to_have_text("the latest 10 of 11 found")
    names = rows(page, "sessions").locator("td:first-child")
    expect(names).to_have_text([f"chat-{n}" for n in range(77779, 77769, -1)])
    assert calls("zscan") >= 50 and calls("keys") == calls("scan") == 0
