"""The system's Chromium, driven by Playwright."""

import os
from contextlib import contextmanager
from shutil import which

import pytest
from playwright.sync_api import expect, sync_playwright

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def launching():
    program = which("chromium") or which("chromium-browser") or which("google-chrome")
    if program is None:
        (pytest.fail if os.environ.get("FORGE_REQUIRE_SANDBOXES") else pytest.skip)("Chromium is not installed")
    return {"executable_path": program, "args": _QUIET}


@contextmanager
def chromium():
    options = launching()
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright, playwright.chromium.launch(**options) as browser:
        yield browser


@contextmanager
def tabs(browser, server, **options):
    """Gives a function that opens a view. A script's error, or a request to anywhere else, fails the test."""
    faults = []

    def open_view(view=""):
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda sent: sent.url.startswith(server.origin) or faults.append(sent.url))
        page.goto(f"{server.url}#/{view}")
        return page

    with browser.new_context(**options) as context:
        yield open_view
    assert not faults, faults
