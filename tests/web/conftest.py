import subprocess
from contextlib import ExitStack

import pytest

from cli import command
from videos import tool


class App:
    """`gazecast study` or `live`, with the links that it printed."""

    def __init__(self, *arguments):
        self.process = subprocess.Popen(command(*arguments), stdout=subprocess.PIPE, text=True)
        first, second = (self.process.stdout.readline().split()[-1] for _ in range(2))
        self.link, self.owner_link = first.partition("?")[0], second
        self.key = second.partition("#")[2]

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def start(server):
    with ExitStack() as stack:

        def started(name, *arguments):
            app = App(name, "--listen", "127.0.0.1:0", "--server", server.address, *arguments)
            stack.callback(app.kill)
            return app

        yield started


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = tool("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


@pytest.fixture
def visit(browser):
    """Opens a page that may load nothing from elsewhere, and raise no error."""
    faults, contexts = [], []

    def opened(url, width=1100, height=700, density=1):
        size = {"width": width, "height": height}
        contexts.append(
            browser.new_context(viewport=size, screen=size, device_scale_factor=density)
        )
        page, own = contexts[-1].new_page(), url.split("/")[2]
        page.set_default_timeout(120_000)
        page.on("pageerror", faults.append)
        page.on("request", lambda r: own in r.url or r.url.startswith("data:") or faults.append(r))
        page.goto(url)
        return page

    yield opened
    for context in contexts:
        context.close()
    assert not faults
