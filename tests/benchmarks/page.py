"""Times the page in Chromium on one large evaluation: python -m tests.benchmarks.page [CASES]"""

import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.project import GOOD, Project
from tests.web.browsing import chromium, tabs
from tests.web.serving import Server

PROGRAM = "def run(case):\n    return case['text'].split()[-1] if {} else 'red'\n"
RUNNER = 'type = "python"\nfunction = "prompts/program.py:run"\n'


def timed(name, act, shows):
    start = time.perf_counter()
    act()
    shows.first.wait_for()
    print(f"{name:<34}{(time.perf_counter() - start) * 1000:>8.0f} ms")


def main(count):
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        project = Project(Path(scratch, "project"), "http://127.0.0.1:1/v1")
        project.create(count=count, runner=RUNNER, prompt=GOOD, files={"prompts/program.py": PROGRAM.format("False")})
        candidate = project.candidate(files={"prompts/program.py": PROGRAM.format("'99' not in case['text']")})
        project.forge("eval", "run", "--full")
        with Server(project.root) as server, tabs(browser, server) as open_view:
            page = open_view()
            page.get_by_text("Drift:").wait_for()
            link, cases = f"{server.url}#/candidates/{candidate}", page.locator(".cases td")
            timed("The verdict and the diff", lambda: page.goto(link), page.locator(".figures"))
            timed("then the first cases", lambda: None, cases)
            timed("A reload, to the cases", page.reload, cases)
            search = page.get_by_role("searchbox")
            for name, number in (("The first search", count - 1), ("Another search", count - 2)):
                found = page.locator(".cases b", has_text=f"c{number}")
                timed(name, lambda number=number: search.fill(f"thing {number}"), found)
            memory = max(one.memory_info().rss for one in psutil.Process(server.process.pid).children())
            print(f"{'The controller holds':<34}{memory / 2**20:>8.0f} MB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
