"""Times the page in Chromium on one large evaluation: python -m tests.benchmarks.page [CASES [FOLDER]]

A FOLDER keeps the workspace, which takes minutes to make, for the next run.
"""

import os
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


def evaluated(project, count):
    if not project.root.exists():
        project.create(count=count, runner=RUNNER, prompt=GOOD, files={"prompts/program.py": PROGRAM.format("False")})
        project.candidate(files={"prompts/program.py": PROGRAM.format("'99' not in case['text']")})
        project.forge("eval", "run", "--full")
    return next(project.api().ledger().candidates()).id


def main(count, folder):
    project = Project(folder, "http://127.0.0.1:1/v1")
    candidate = evaluated(project, count)
    with chromium() as browser, Server(project.root) as server, tabs(browser, server) as open_view:
        page = open_view("candidates")
        page.get_by_role("link", name="a test").wait_for(timeout=0)
        (controller,) = (one for one in psutil.Process(server.process.pid).children() if "--page" in one.cmdline())

        def used():
            return sum(controller.cpu_times()[:2])

        def timed(name, act):
            start, before = time.perf_counter(), used()
            act()
            print(f"{name:<40}{time.perf_counter() - start:>6.2f} s{used() - before:>8.2f} s of the controller's CPU")

        def until_idle():
            while controller.cpu_percent(0.5) > 5:
                pass

        def search(number):
            page.get_by_role("searchbox").fill(f"thing {number}")
            page.locator(".cases b", has_text=f"c{number}").wait_for()

        def cases_after(act):
            act()
            page.locator(".cases td").first.wait_for()

        timed("The verdict, the diff and the first cases", lambda: cases_after(page.get_by_text("a test").click))
        timed("then the counts", page.get_by_role("button", name=f"All {count:,}").wait_for)
        timed("then the search gets ready, unseen", until_idle)
        timed("The first search", lambda: search(count - 1))
        timed("Another search", lambda: search(count - 2))
        page.goto(f"{server.url}#/candidates/{candidate}")
        timed("A reload, to the cases", lambda: cases_after(page.reload))
        print(f"The controller holds {controller.memory_info().rss >> 20} MB. Load average: {os.getloadavg()[0]:.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]) if sys.argv[1:] else 100_000, Path(sys.argv[2] if sys.argv[2:] else f"{scratch}/project"))
