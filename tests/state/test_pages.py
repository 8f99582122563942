"""The dashboard in a real browser. Set TINYRAY_TEST_SCREENSHOTS to a folder to keep each test's last view."""

import asyncio
import os
import re
import shutil
import signal
import sys
import time
from urllib.parse import urlsplit

import pytest

import tinyray
from tests.state.looking import task_id
from tests.support import (
    LARGE,
    NEVER,
    PATIENCE,
    Puppet,
    echo,
    error_of,
    fail,
    fetch,
    hold_gil,
    run,
    wait_until,
)
from tinyray.util import placement_group

MARKUP = "<img src=x onerror=alert(1)></td><script>alert(2)</script>"


@pytest.fixture
def page(request):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        no_outside = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        browser = playwright.chromium.launch(executable_path=chromium, args=no_outside)
        page = browser.new_context(permissions=["clipboard-read", "clipboard-write"]).new_page()
        page.set_default_timeout(2000 * PATIENCE)
        problems = []
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on("dialog", lambda dialog: problems.append(dialog.message))
        page.on("console", lambda said: "Failed to load" in said.text or problems.append(said.text))
        yield page
        if folder := os.environ.get("TINYRAY_TEST_SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{request.node.name}.png", full_page=True)
        browser.close()
    assert problems == []


def shows(page, selector, text):
    page.locator(selector, has_text=text).first.wait_for()


def column(page, title):
    return page.locator(f'td[data-label="{title}"]').all_inner_texts()


def test_the_pages_are_live_and_show_users_text_as_text(cluster, dashboard, page, board):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(dashboard)
    shows(page, "#workers", "No workers")
    actor, _stored = Puppet.options(name=MARKUP).remote(lambda: print(MARKUP)), tinyray.put(bytes(LARGE))
    pid = fetch(actor.pid.remote())
    _broken = Puppet.remote(lambda: int(MARKUP))
    _refs = run.options(name=MARKUP).remote(board.hang, "task"), echo.options(resources={MARKUP: 1}).remote()
    for panel in ("actors", "workers", "waiting", "events"):
        shows(page, f"#{panel}", MARKUP)
    shows(page, "#nodes", "CPU 1 / 2")
    shows(page, "#nodes", "1 objects, 1.0 MiB")
    shows(page, "#jobs", str(os.getpid()))
    shows(page, "#workers", str(pid))
    assert MARKUP in page.locator("#timeline .bar.work").get_attribute("title")
    assert page.locator("#timeline .bar.work").bounding_box()["width"] > 2
    tinyray.kill(actor)
    shows(page, "#actors", "it was killed by kill()")
    assert page.locator("main img, main script").count() == 0
    page.locator("#actors tr", has_text="killed by").get_by_role("link", name="Puppet").click()
    shows(page, "#output", MARKUP)
    assert page.locator("main img, main script").count() == 0
    assert {urlsplit(url).netloc for url in requests} == {urlsplit(dashboard).netloc}

    tinyray.shutdown()
    cluster.shutdown()
    shows(page, "#alerts", "the cluster has ended")


@pytest.mark.long
def test_a_failed_task_keeps_its_row_and_its_traceback_can_be_copied(cluster, dashboard, page):
    error = error_of(ref := fail.remote("no such shard\ntry the mirror"))
    fetch([echo.remote() for _ in range(2000)])
    page.goto(dashboard)
    shows(page, "#failures tr", "UserError: no such shard try the mirror")
    page.locator("#failures").get_by_role("link", name="fail", exact=True).click()
    page.wait_for_url(f"**#/tasks/{task_id(ref)}")
    page.reload()
    page.get_by_role("button", name="Copy: Error").click()
    copied = wait_until(lambda: page.evaluate("navigator.clipboard.readText()"))
    assert "Traceback" in copied and copied in str(error)
    status = page.locator("#status").inner_text()
    for _ in range(2):
        page.locator("#status", has_not_text=status).wait_for()
        status = page.locator("#status").inner_text()
    assert page.evaluate("getSelection().toString()") == copied


@pytest.mark.long
def test_waiting_work_is_named_with_what_holds_it_up(cluster, dashboard, page):
    fetch((_holder := Puppet.options(num_cpus=1).remote()).pid.remote())
    fetch(placement_group([{"CPU": 1}], name="reserve").ready())
    _refs = [echo.options(name="embed").remote() for _ in range(1500)]
    page.goto(dashboard)
    why = re.compile(r"embed.*waits for CPU, held by actor Puppet in pid \d+ .* placement group reserve")
    shows(page, "#waiting tr", why)
    assert column(page, "Count") == ["1,500"]
    page.locator("#waiting").get_by_role("link", name="embed").click()
    shows(page, "#why", why)


@pytest.mark.long
@pytest.mark.parametrize("ending", ["constructor", "exit"])
def test_a_dead_actor_shows_its_last_output_and_its_error(cluster, dashboard, page, ending):
    def start():
        print("\x1b[1mreading\x1b[0m the config")
        if ending == "constructor":
            raise ValueError("2 fields are wrong:\nport\n  is no number")
        print("giving up", file=sys.stderr)
        os._exit(7)

    error_of(Puppet.remote(start).pid.remote())
    page.goto(f"{dashboard}#/actors")
    cause = "ValueError: 2 fields are wrong: port is no number"
    shows(page, "#actors tbody", cause if ending == "constructor" else "(exit code 7): giving up")
    page.get_by_role("link", name="Puppet").click()
    shows(page, "#output", "reading the config")
    shows(page, "#error-0", cause if ending == "constructor" else "exit code 7")
    actors_page = page.url
    page.locator("#facts").get_by_role("link").click()
    shows(page, "#facts", "GONE")
    shows(page, "#output", "reading the config")
    page.goto(actors_page + "0")
    shows(page, "main", "No actor has the id")
    page.go_back()
    page.go_back()
    shows(page, "#facts", "DEAD")


@pytest.mark.long
def test_workers_show_their_real_memory_and_cpu(cluster, dashboard, page, board):
    def hoard():
        _data = b"x" * (300 << 20)
        board.hang("hoard")

    def spin():
        board.post("spin")
        sum(range(10**12))

    _refs = run.remote(hoard), run.remote(spin)
    hoarder, spinner = board.wait("hoard"), board.wait("spin")
    page.goto(f"{dashboard}#/workers?sort=-memory_bytes")
    shows(page, "#workers tbody tr:first-child", re.compile(rf"^{hoarder}BUSY3\d\d\.\d MiB\d%"))
    page.get_by_role("link", name="CPU").click()
    page.locator("th[aria-sort=ascending]").get_by_role("link", name="CPU").click()
    shows(page, "#workers tbody tr:first-child", re.compile(rf"^{spinner}BUSY\d\d?\.\d MiB\d\d+%"))


@pytest.mark.long
def test_totals_are_true_and_tell_cancels_and_retries_from_failures(cluster, dashboard, page, board):
    def flaky():
        board.post("flaky")
        if board.count("flaky") < 3:
            raise OSError("try again")

    fetch(run.options(retry_exceptions=True).remote(flaky))
    never = [echo.options(resources={"nothing": 1}).remote() for _ in range(4)] + [
        run.remote(board.hang, "hung")
    ]
    board.wait("hung")
    for ref in never:
        tinyray.cancel(ref)
    for ref in (*never, fail.remote()):
        error_of(ref)
    fetch([echo.remote() for _ in range(20_049)])
    page.goto(dashboard)
    shows(page, "#tiles", "FINISHED")
    tile = page.locator(".tile", has_text="Tasks").get_by_role("link")
    assert tile.all_inner_texts() == ["5 CANCELLED", "1 FAILED", "20,050 FINISHED", "2 RETRIED"]
    for state, count in (("CANCELLED", 5), ("FAILED", 1), ("RETRIED", 2)):
        page.goto(dashboard + "#/")
        tile.filter(has_text=state).click()
        shows(page, "#pages", f": {count} in all")
        assert column(page, "State") == [state] * count


@pytest.mark.long
def test_many_actors_can_be_searched_sorted_and_paged_by_keyboard(cluster, dashboard, page):
    _actors = [Puppet.options(name=f"shard-{n:03}", resources={"nothing": 1}).remote() for n in range(250)]
    page.goto(f"{dashboard}#/actors")
    shows(page, "#pages", "Page 1 of 5: 250 in all")
    page.get_by_role("link", name="Name").focus()
    for order in ("ascending", "descending"):
        page.keyboard.press("Enter")
        page.locator(f"th[aria-sort={order}]").wait_for()
    names = column(page, "Name")
    page.get_by_role("link", name="Next").focus()
    for number in range(2, 6):
        page.keyboard.press("Enter")
        shows(page, "#pages", f"Page {number} of 5")
        names += column(page, "Name")
    assert names == [f"shard-{n:03}" for n in reversed(range(250))]
    page.get_by_role("searchbox").focus()
    page.keyboard.type("SHARD-2", delay=50)
    shows(page, "#pages", "50 in all")
    page.keyboard.type("4")
    shows(page, "#pages", "10 in all")
    page.reload()
    shows(page, "#pages", "10 in all")
    assert page.get_by_role("searchbox").input_value() == "SHARD-24"
    assert column(page, "Name") == [f"shard-{n}" for n in range(249, 239, -1)]


@tinyray.remote
class Sleeper:
    async def nap(self):
        await asyncio.sleep(0.5)


@pytest.mark.long
def test_short_concurrent_and_gil_holding_calls_are_all_on_the_timeline(cluster, dashboard, page, board):
    sleeper, frozen = Sleeper.remote(), Puppet.remote()
    _crowd = [Puppet.options(resources={"absent": 1}).remote() for _ in range(200)]
    fetch([run.options(name="short").remote(time.sleep, 0.01) for _ in range(280)])
    fetch([sleeper.nap.remote() for _ in range(4)])
    _refs = [call.remote(lambda: (board.post("gil"), hold_gil())) for call in (run, frozen.run)]
    board.wait("gil", 2)
    page.goto(dashboard)
    shows(page, "#timeline", "286 calls")
    shows(page, ".lane > a", "Sleeper")

    def visible(name):
        """The bars that a click on their middle reaches, or on that of a neighbour with the same name."""
        script = """(bars, name) => bars
            .map((bar) => bar.getBoundingClientRect())
            .filter(({ x, y, width, height }) => width >= 2 &&
                document.elementFromPoint(x + width / 2, y + height / 2).closest(`.bar[title^="${name}:"]`))
            .map((box) => box.y)"""
        return page.locator(f'.bar[title^="{name}:"]').evaluate_all(script, name)

    assert len(visible("short")) == 280
    assert len(set(visible("Sleeper.nap"))) == 4
    assert (len(visible("run")), len(visible("Puppet.run"))) == (1, 1)


@pytest.mark.long
@pytest.mark.parametrize("width", [390, 1280])
def test_a_long_name_widens_no_page(cluster, dashboard, page, board, width):
    name = "x" * 2000
    fetch((actor := Puppet.options(name=name).remote(lambda: print(name))).pid.remote())
    error_of(failed := fail.options(name=name).remote(name))
    _refs = run.options(name=name).remote(board.hang, "task"), echo.options(resources={name: 1}).remote()
    board.wait("task")
    page.set_viewport_size({"width": width, "height": 700})
    paths = "tasks", f"tasks/{task_id(failed)}", "actors", f"actors/{actor._actor_ref.hex()}", "workers", ""
    for path in paths:
        page.goto("about:blank")
        page.goto(f"{dashboard}#/{path}")
        shows(page, "main", "xxx")
        overflows = (
            "(all) => all.filter((one) => one.scrollWidth > one.clientWidth).map((one) => one.outerHTML)"
        )
        assert page.locator("html, .scrolls, pre").evaluate_all(overflows) == []
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    shows(page, "h1", "Tasks")
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.id") == "search"
    page.go_back()
    shows(page, "#waiting", "xxx")


@pytest.mark.long
@pytest.mark.parametrize("is_inside", [True, False])
def test_a_script_that_freezes_or_ends_is_reported_in_view(python, page, is_inside):
    start = f"tinyray.init(num_cpus=1, include_dashboard={is_inside}, dashboard_port=0)"
    script = python("-uc", f"import time, tinyray; print({start}.dashboard_url); time.sleep({NEVER})")
    wait_until(lambda: script.stdout)
    server = script if is_inside else python("-m", "tinyray", "dashboard", "--port", 0, "--pid", script.pid)
    page.set_viewport_size({"width": 800, "height": 300})
    page.goto(wait_until(lambda: re.search(r"http\S+", server.stdout))[0])
    shows(page, "#jobs", str(script.pid))
    page.locator("#events").scroll_into_view_if_needed()
    for number, text in (
        (signal.SIGSTOP, "no answer since"),
        (signal.SIGCONT, None),
        (signal.SIGKILL, "has ended"),
    ):
        os.kill(script.pid, number)
        if text:
            shows(page, "#alerts", text)
            assert 0 <= page.locator("#alerts").bounding_box()["y"] < 200
            assert "Live" not in page.locator("#status").inner_text()
        else:
            page.locator("#alerts p").wait_for(state="detached")
            shows(page, "#status", "Live")
