"""Each flow of the page in headless Chromium, on a box with live cameras."""

import functools
import http.server
import re
import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from barnyard import coatprint
from servers import HOST, StreamingCamera, program, wait_for
from visitor import Visitor

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
NAME = "<script>alert(1)</script>"


@pytest.fixture
def tab():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS)
        tab, faults = browser.new_page(viewport={"width": 375, "height": 720}), []
        tab.on("pageerror", faults.append)
        tab.on("dialog", faults.append)
        yield tab
        assert not faults


def press(tab, label):
    tab.get_by_role("button", name=label).first.click()


def go_to(tab, section):
    assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")
    tab.get_by_role("link", name=section, exact=True).click()


def tap(tab, *points):
    box = tab.locator(".screen").bounding_box()
    for x, y in points:
        tab.mouse.click(box["x"] + x * box["width"], box["y"] + y * box["height"])


def test_an_installer_sees_and_sets_up_a_camera(
    tab, mediamtx, mosquitto, subscriber, loops, running, background
):
    running(StreamingCamera(mediamtx, "lane", loops["libx264"]))
    page, cameras = Visitor(), [f"--camera={name}={mediamtx.url(name)}" for name in ("lane", "gone")]
    run = ("run", "--broker", mosquitto.url, "--http", page.listen, *cameras)
    box = background(*run)
    subscriber.await_state("lane", "healthy", "idle")
    tab.goto(f"http://{page.listen}")
    expect(tab.locator(".card", has_text="gone")).to_contain_text("Check the URL")
    expect(tab.locator(".card", has_text="lane").locator(".screen")).to_have_class("screen")

    tab.get_by_role("heading", name="lane").click()
    expect(tab.locator(".screen")).not_to_have_class(re.compile("blank"))
    press(tab, "Measure torso")
    tap(tab, (0.3, 0.5), (0.55, 0.5))
    press(tab, "Save")
    expect(tab.locator(".controls")).to_contain_text(re.compile(r"Torso 0\.2[45]"))
    press(tab, "Draw region")
    tap(tab, (0.5, 0.1), (0.9, 0.1), (0.9, 0.9), (0.1, 0.1))
    press(tab, "Back a point")
    tap(tab, (0.5, 0.9))
    press(tab, "Save")
    expect(tab.locator(".controls")).to_contain_text("4 corners")
    old = {each["track"] for each in subscriber.on("camera/lane/identity")}

    def later():
        return [each for each in subscriber.on("camera/lane/sighting") if each["track"] not in old][1:]

    assert min(x for _, x, *_ in wait_for(later, "a cow in the region")[0]["path"]) > 0.45

    box.terminate()
    assert box.wait(20) == 0
    expect(tab.get_by_role("alert")).to_contain_text("does not answer")
    background(*run, "--torso-length", "0.2")
    wait_for(lambda: page.ask("/healthz").status == 200, "the box")
    tab.reload()
    expect(tab.locator(".controls")).to_contain_text("0.2 of the picture's width, set by --torso-length")
    press(tab, "Reset Region")
    expect(tab.locator(".controls")).to_contain_text("the whole picture")


@pytest.fixture(scope="module")
def two_days(tmp_path_factory, first_day, second_day):
    (settings := tmp_path_factory.mktemp("farm") / "settings.toml").write_text("state = 'state'")
    coatprint("run", settings, f"--camera=lane={first_day.path}", f"--camera=yard={second_day.path}")
    return settings.with_name("state")


@pytest.fixture
def farm(tmp_path, two_days, background):
    shutil.copytree(two_days, tmp_path / "default-state/coatprint")
    background("web", "--http", (page := Visitor()).listen)
    wait_for(lambda: page.ask("/").status == 200, "the page")
    return page


def test_a_manager_corrects_the_herd_and_no_other_site_can(tab, farm, tmp_path):
    count = farm.get("/api/cows")["total"]
    cow = next(
        each["cow"]
        for each in farm.get("/api/cows")["cows"]
        if farm.get(f"/api/cows/{each['cow']}")["gallery"][1:]
    )
    tab.goto(f"http://{farm.listen}/#/herd")
    expect(tab.locator(".card")).to_have_count(count)
    tab.get_by_text(cow).click()
    expect(tab.locator(".timeline circle")).to_have_count(2)
    for label, text in (("Name", NAME), ("Ear tag", "0042")):
        tab.get_by_role("textbox", name=label).fill(text)
        with tab.expect_response(re.compile(r"limit=24")):
            press(tab, f"Save {label}")
        expect(tab.get_by_role("heading", level=1)).to_have_text(NAME)
    expect(tab.get_by_role("textbox", name="Ear tag")).to_have_attribute("value", "0042")
    tab.get_by_role("textbox", name="Ear tag").fill("9.99E+14")
    press(tab, "Save Ear tag")
    expect(tab.get_by_role("status")).to_contain_text("spreadsheet")

    tab.get_by_role("checkbox").nth(1).check()
    press(tab, "Split off")
    expect(tab.locator(".timeline circle")).to_have_count(1)
    press(tab, "Undo")
    expect(tab.locator(".timeline circle")).to_have_count(2)
    press(tab, "Merge")
    tab.locator("dialog .card").first.click()
    expect(tab.locator("main")).to_contain_text(" = c")
    press(tab, "Retire")
    expect(tab.locator(".pill")).to_have_text("retired")

    go_to(tab, "Herd")
    expect(tab.locator(".card")).to_have_count(count - 2)
    for left in (count - 1, count):
        press(tab, "Take it back")
        expect(tab.locator(".card")).to_have_count(left)
    tab.get_by_role("searchbox").fill("SCRIPT")
    expect(tab.locator(".card strong")).to_have_text([NAME])
    tab.get_by_label("Show").select_option("overdue")
    expect(tab.locator("main")).to_contain_text("No cow matches")

    go_to(tab, "Quality")
    expect(tab.locator("main")).to_contain_text(re.compile(r"yard.*\d+% of 6.*the starter"))

    (tmp_path / "site").mkdir()
    site = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer((HOST, 0), site) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        tab.goto(f"http://{HOST}:{other.server_port}")
        read = tab.evaluate(
            """async ([base, picture]) => {
              const body = JSON.stringify({action: "undo"}), image = new Image();
              await fetch(`${base}/api/edits`, {method: "POST", mode: "no-cors", body}).catch(() => {});
              image.src = base + picture;
              const tries = await Promise.allSettled([fetch(`${base}/api/cows`), image.decode()]);
              return tries.map((each) => each.status);
            }""",
            [f"http://{farm.listen}", farm.get(f"/api/cows/{cow}")["picture"]],
        )
        other.shutdown()
    assert (read, farm.get(f"/api/cows/{cow}")["tag"]) == (["rejected"] * 2, "0042")


def test_a_question_takes_one_key(tab, farm, tmp_path):
    def answer(key, done):
        expect(tab.get_by_role("button", name="The same")).to_be_enabled()
        tab.keyboard.press(key)
        expect(tab.get_by_role("status")).to_contain_text(done)

    count, first = farm.get("/api/cows")["total"], farm.get("/api/cows")["cows"][0]
    (folder := tmp_path / "Daisy").mkdir()
    (folder / "her.jpg").write_bytes(farm.ask(first["picture"]).body)
    coatprint("herd", "enrol", folder, "--crops")
    tab.goto(f"http://{farm.listen}/#/review")
    expect(tab.locator(".side")).to_have_count(2)
    expect(tab.locator(".side a")).to_have_text([first["cow"], "Daisy"])
    answer("n", "are two cows")
    expect(tab.locator("main")).not_to_contain_text(first["cow"])
    answer("u", "Undone")
    answer("y", "is an alias")
    assert (farm.get("/api/cows")["total"], farm.get("/api/cows/daisy")["cow"]) == (count, first["cow"])
