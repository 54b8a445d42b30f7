import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from support import programs

DESK, PHONE = {"width": 1280, "height": 860}, {"width": 390, "height": 800}


@pytest.fixture
def page():
    """A page in real Chromium. A script error, or a request to another host, fails the test."""
    chromium = programs.find("chromium")
    assert chromium, "These tests need Chromium on the PATH."
    expect.set_options(timeout=60_000)
    problems = []

    def watch(request):
        if not request.url.startswith("http://127.0.0.1:"):
            problems.append(request.url)

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport=DESK)
        page.set_default_timeout(60_000)
        page.on("request", watch)
        page.on("pageerror", lambda error: problems.append(error))
        page.on(
            "console",
            lambda message: "Security Policy" in message.text and problems.append(message),
        )
        page.on(
            "dialog",
            lambda asked: asked.accept() if asked.type == "confirm" else problems.append(asked),
        )
        yield page
    assert problems == []


@pytest.fixture
def inspect(page):
    """Check the current page's accessibility with axe: light on a desktop, and dark on a phone."""

    def inspect():
        for scheme, size in (("dark", PHONE), ("light", DESK)):
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size(size)
            found = Axe().run(page).response["violations"]
            assert [(each["id"], each["nodes"][0]["html"]) for each in found] == [], page.url
            assert page.evaluate("document.documentElement.scrollWidth") <= size["width"], page.url

    return inspect


@pytest.fixture
def sign_in(page):
    def sign_in(url, token):
        page.goto(url)
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Sign out").wait_for()

    return sign_in
