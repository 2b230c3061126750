import asyncio
import json
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import dropwhile

from playwright.sync_api import expect

from forge import LocalForgeClient, Workspace
from forge.store import chain
from forge.store.events import segment_path
from tests.evolution.tampering import rewrite
from tests.mock_model import Answer, last_word, steps
from tests.project import GOOD, POOR, cases, git
from tests.sessions.agents import ESCALATE, QUESTION, calls, furnished, shell
from tests.tools.processes import eventually, family, marked, new_mark, sleeping
from tests.web.browsing import tabs
from tests.web.serving import Server

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script><i>'


def press(page, name):
    (page.get_by_role("dialog") if page.get_by_role("dialog").count() else page).get_by_role(
        "button", name=name, exact=True
    ).click()


def ask(page, text):
    page.get_by_role("textbox").fill(text)
    page.keyboard.press("Enter")


def holds_only_text(page):
    assert page.locator("body img, body script, body i").count() == 0


def test_a_candidate_is_watched_reviewed_approved_promoted_and_rolled_back(browser, project, model):
    table = cases(60).replace("thing 1 ", f"{MARKUP.replace('"', '')} ")
    project.create(
        files={"suites/triage/cases.csv": table},
        provider="params = { temperature = 0 }\nconcurrency = 2",
        suite='slice_by = "label"',
    )
    first, prompt = project.active(), f"{MARKUP} {GOOD}"
    project.write({"prompts/triage.md": prompt})
    candidate = project.api().create_candidate("triage", f"Better {MARKUP}").id
    slow = True
    model.answer = lambda body: Answer(last_word(body), delay=0.3 * (slow and len(model.requests) > 30))
    with Server(project.root) as server, tabs(browser, server) as open_view:
        page = open_view()
        expect(page.get_by_text("Drift:")).to_be_visible()
        page.get_by_role("link", name="Better").click()
        expect(page.get_by_text(f"forge eval run {candidate[:8]}")).to_be_visible()
        running = project.start("eval", "run", "--full")
        expect(page.get_by_role("status")).to_contain_text(re.compile(r"\d+ of at most 60 cases\. So far accuracy"))
        slow = False
        assert running.communicate() and running.returncode == 0

        expect(page.get_by_text("accuracy went from 33.3% to 100.0%").first).to_be_visible()
        expect(page.locator(".diff .added")).to_contain_text(MARKUP)
        expect(page.get_by_role("button", name="Fixed 40")).to_be_visible()
        page.get_by_role("link", name="green", exact=True).click()
        expect(page.get_by_role("button", name="All 20")).to_be_in_viewport()
        page.get_by_role("searchbox").fill("<SCRIPT>")
        expect(page.locator(".cases td:first-child")).to_have_text([re.compile("c1 fixed.*<script>", re.DOTALL)])
        page.reload()
        expect(page.locator(".cases td:first-child")).to_have_count(1)
        holds_only_text(page)

        press(page, "Approve…")
        press(page, "Approve")
        expect(page.get_by_text("Approved by")).to_be_visible()
        assert (project.state(candidate), project.active()) == ("awaiting_approval", first)
        press(page, "Promote…")
        expect(page.get_by_role("dialog")).to_contain_text(f"triage goes from version {first[:8]}")
        press(page, "Promote")
        expect(page.get_by_text("observing", exact=True)).to_be_visible()
        assert project.active() != first

        page.get_by_role("link", name="Targets").click()
        expect(page.get_by_role("img", name="accuracy by version")).to_be_visible()
        page.get_by_role("button", name="Roll back…").press("Enter")
        page.get_by_label("Reason").fill(MARKUP)
        page.keyboard.press("Enter")
        expect(page.get_by_text("3 changes of version")).to_be_visible()
        assert (project.active(), project.read()) == (first, POOR)

        page.get_by_role("link", name="Audit").click()
        expect(page.get_by_text("Verified", exact=True)).to_be_visible()
        expect(page.get_by_role("row").nth(1)).to_contain_text(MARKUP)
        holds_only_text(page)


def test_the_page_decides_under_the_same_rules_and_only_on_what_it_showed(browser, project):
    project.create(policy='rule = "improve"\nself_approval = false\n')
    project.write({"prompts/triage.md": GOOD})
    own = project.api(actor="grace").create_candidate("triage", "mine").id
    project.api().evaluate(own)
    with Server(project.root, env={"FORGE_ACTOR": "grace"}) as server, tabs(browser, server) as open_view:
        page = open_view(f"candidates/{own}")
        press(page, "Promote…")
        press(page, "Approve and promote")
        expect(page.get_by_role("alert")).to_contain_text("forbids approving one's own")
        project.api().evaluate(own)
        press(page, "Approve and promote")
        expect(page.get_by_role("alert")).to_contain_text("evaluated again since you looked")
        press(page, "Cancel")
        expect(page.get_by_role("dialog")).to_have_count(0)
        press(page, "Deny…")
        page.get_by_label("Reason").fill("Not now")
        press(page, "Deny")
        expect(page.get_by_text("grace denied it: Not now")).to_be_visible()

        project.api(actor="grace").promote(project.qualified(f"One {GOOD}"), approve=True)
        page.get_by_role("link", name="Targets").click()
        press(page, "Roll back…")
        page.get_by_label("Reason").fill("Me too")
        expect(page.get_by_role("dialog")).to_contain_text("becomes active again")
        project.api().rollback("triage", "Me first")
        press(page, "Roll back")
        expect(page.get_by_role("alert")).to_contain_text("Someone else has switched")


def test_a_shared_release_is_signed_shown_file_by_file_and_rolled_back_only_as_shown(browser, project, tmp_path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key := tmp_path / "key"], check=True)
    policy = (
        f'rule = "no_new_failures"\n[approvers]\nlead = {{ key = "{key.with_suffix(".pub").read_text().strip()}" }}\n'
    )
    before = {"prompts/dos.txt": "one\r\ntwo\r\n", "prompts/ends.txt": "same\n", "prompts/-run": "true\n"}
    project.create(policy=policy, runner='prompt = "prompts/triage.md"\ntype = "prompt"\n', files=before)
    git(tmp_path, "init", "-q", "--bare", "remote.git")
    git(project.root, "remote", "add", "origin", tmp_path / "remote.git")
    project.api().push()
    forged = "x\rdiff --git a/other b/other\n"
    after = {"prompts/dos.txt": "one\r\n2\r\n", "prompts/ends.txt": "same\r\n", 'prompts/é "q".txt': forged}
    (project.root / "prompts/-run").chmod(0o755)
    first, candidate = project.active(), project.qualified(files=after | {"prompts/logo.bin": b"\0\1"})
    with Server(project.root, env={"FORGE_SIGNING_KEY": str(key)}) as server, tabs(browser, server) as open_view:
        page = open_view(f"candidates/{candidate}")
        expect(page.locator(".diff summary")).to_have_text(
            [
                "prompts/-run modified now executable",
                "prompts/dos.txt modified, CRLF",
                "prompts/ends.txt modified",
                "prompts/logo.bin added",
                "prompts/triage.md modified",
                'prompts/é "q".txt added',
            ]
        )
        expect(page.locator(".diff .added > :last-child")).to_contain_text(["2", r"same\u000d", r"x\u000ddiff --git"])

        press(page, "Promote…")
        expect(page.get_by_role("dialog")).to_contain_text("signed with your SSH key")
        project.edit(".pulsing/forge.toml", "paths =", f'publish = "{tmp_path}/elsewhere"\npaths =')
        press(page, "Approve and promote")
        expect(page.get_by_role("alert")).to_contain_text("Where it is published")
        page.keyboard.press("Escape")
        expect(page.locator("dialog")).to_have_count(0)
        press(page, "Promote…")
        expect(page.get_by_role("dialog")).to_contain_text("elsewhere")
        press(page, "Approve and promote")
        expect(page.get_by_text("observing", exact=True)).to_be_visible()
        assert '"subject":"lead"' in git(tmp_path / "remote.git", "grep", "-h", "promotion.approved", "forge/ledger")

        second = project.active()
        project.api().promote(project.qualified(f"One {GOOD}"), approve=True, key=str(key))
        (blocker := project.root / "prompts/.forge-partial").mkdir()
        page.get_by_role("link", name="Targets").click()
        expect(page.get_by_text("forge pull")).to_be_visible()
        press(page, "Roll back…")
        page.get_by_label("Reason").fill("Worse")
        press(page, "Roll back")
        expect(page.get_by_role("alert")).to_contain_text("degraded")
        page.reload()
        press(page, "Roll back…")
        page.get_by_label("Reason").fill("Finishing")
        blocker.rmdir()
        project.api().rollback("triage", "Me first")
        press(page, "Roll back")
        expect(page.get_by_role("alert")).to_contain_text("finished meanwhile")
        assert project.active() == second != first

        page.goto(f"{server.url}#/audit")
        expect(page.get_by_text("Verified", exact=True)).to_be_visible()
        rewrite(project, segment_path(1), lambda lines: lines.replace(b"{", b"[", 1))
        expect(page.get_by_text("Damaged", exact=True)).to_be_visible()


def test_a_turn_outlasts_a_reload_and_the_server_and_can_be_undone(browser, tmp_path, model):
    place = furnished(tmp_path / "project", model.url)
    waiting = f"echo '{MARKUP}'; until [ -e .git/go ]; do sleep 0.05; done; echo second | tee -a notes.txt"
    plan = calls("update_plan", plan=[{"step": MARKUP, "status": "in_progress"}])
    asking = [calls("request_user_input", **QUESTION), shell(f"echo '{MARKUP}\u202e'", **ESCALATE)]
    model.answer = steps(plan, shell(waiting), *asking, Answer(f"Done {MARKUP}"))
    with Server(place.root) as server, tabs(browser, server) as open_view:
        page = open_view("sessions")
        expect(page.get_by_text("forge chat")).to_be_visible()
        ask(page, f"Do {MARKUP}")
        output = page.locator(".call pre", has_text="$ echo").first
        expect(output).to_have_text(f"$ {waiting} {MARKUP}")
        page.reload()
        expect(output).to_have_text(f"$ {waiting} {MARKUP}")
        server.stop(signal.SIGKILL)
        expect(page.get_by_role("alert")).to_contain_text(re.compile("cannot be reached.*out of date"))
        place.write({".git/go": ""})
        eventually(lambda: len(model.requests) == 3)
        server.start()
        expect(output).to_have_text(f"$ {waiting} {MARKUP} second")

        page.get_by_label("blue").check()
        press(page, "Answer")
        expect(page.get_by_role("alert")).to_contain_text(f"echo '{MARKUP}\\u202e'")
        press(page, "Allow once")
        expect(page.get_by_text(f"Done {MARKUP}")).to_be_visible()
        expect(page.get_by_role("region", name="Plan")).to_contain_text(MARKUP)
        expect(page.locator(".diff .added")).to_contain_text("second")
        assert "blue" in json.dumps(model.requests[3].body["messages"][-1]) and len(model.requests) == 5
        holds_only_text(page)

        press(page, "Undo…")
        press(page, "Undo")
        expect(page.get_by_text("undone")).to_be_visible()
        assert place.read("notes.txt") == "first\n"
        page.get_by_role("link", name="History").click()
        page.locator("main td a").first.click()
        expect(page.locator(".diff .added")).to_contain_text("second")


def test_two_tabs_keep_their_sessions_apart_and_stop_ends_the_processes_of_one(browser, tmp_path, model):
    place, marks = furnished(tmp_path / "project", model.url), {"left": new_mark(), "right": new_mark()}
    model.answer = lambda body: shell(f"echo from-{last_word(body)}; {family(marks[last_word(body)])}")
    with Server(place.root) as server, tabs(browser, server) as open_view:
        pages = {name: open_view("sessions") for name in marks}
        for name, page in pages.items():
            ask(page, name)
        for name, page in pages.items():
            expect(page.locator(".call pre")).to_contain_text(f"from-{name} started")
            assert set(re.findall(r"from-\w+", page.content())) == {f"from-{name}"}
        page = pages["left"]
        page.evaluate("""() => new MutationObserver(() => (window.seen ??= []).push(
            document.querySelector('.composer')?.innerText
        )).observe(document.body, {subtree: true, childList: true, characterData: true})""")
        press(page, "Stop")
        expect(page.get_by_role("status")).to_have_text("idle")
        assert not marked(marks["left"]) and sleeping(marks["right"])
        shown = list(dropwhile(lambda one: "Stopping" not in one, page.evaluate("seen")))
        assert shown and all("Stopping" in one or "idle" in one for one in shown)
        expect(pages["right"].get_by_role("status")).to_have_text("running")

        # What a newer Forge might add, between two Turns.
        log = place.root / ".git/forge/sessions" / page.url.rpartition("/")[2] / "log.jsonl"
        last = log.read_bytes().splitlines(keepends=True)[-1]
        known = {name: value for name, value in json.loads(last).items() if not name.endswith("hash")}
        newer = known | {"seq": known["seq"] + 1, "kind": "turn.pondered", "version": {"major": 1, "minor": 9}}
        with log.open("ab") as file:
            file.write(chain.seal(json.dumps(newer).encode(), chain.hash_of(last)))
        model.answer = last_word
        ask(page, "say afterwards")
        expect(page.get_by_text("afterwards", exact=True)).to_be_visible()

        page.goto(f"{server.url}#/targets")
        expect(page.get_by_text("forge init")).to_be_visible()


def test_the_history_goes_on_past_a_page_whose_last_revision_shows_what_it_changed(browser, tmp_path, model):
    place = furnished(tmp_path / "project", model.url)
    with Workspace(place.root) as workspace:
        for number in range(201):
            place.write({"count": f"is {number}\n"})
            workspace.checkpoint(f"save {number}")
    with Server(place.root) as server, tabs(browser, server) as open_view:
        page = open_view("history")
        expect(page.locator("td.main")).to_have_count(200)
        page.locator("main td a").last.click()
        expect(page.locator(".diff .removed").first).to_contain_text("is 0")
        page.go_back()
        page.get_by_role("link", name="Older").click()
        expect(page.locator("td.main")).to_have_text(["save 0"])
        expect(page.get_by_role("link", name="Older")).to_have_count(0)
        for view in ("history", "audit", "candidates"):
            expect(open_view(f"{view}?page={2**63}").get_by_role("alert")).to_contain_text("4294967296")


def test_sessions_are_listed_a_page_at_a_time(browser, tmp_path, model):
    async def begin():
        async with LocalForgeClient(place.root) as client:
            return [(await client.create_session()).session_id[:8] for _ in range(101)]

    place = furnished(tmp_path / "project", model.url)
    with ThreadPoolExecutor(1) as thread:  # Playwright has this one's event loop.
        first, *others = thread.submit(asyncio.run, begin()).result()
    with Server(place.root) as server, tabs(browser, server) as open_view:
        page = open_view("sessions")
        expect(page.locator("td.main")).to_have_text(others[::-1])
        page.get_by_role("link", name="Older").click()
        expect(page.locator("td.main")).to_have_text([first])
        expect(page.get_by_role("link", name="Older")).to_have_count(0)
