import json
import os
import random
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

import forge
from forge_evolution import guards
from forge_evolution.records import Window
from forge_evolution.running.job import Options
from tests.project import GOOD, POOR

APPLICATION = """
import sys, forge
for line in sys.stdin:
    prompt = forge.active("triage", sys.argv[1])
    content = prompt.render(text="x")[0]["content"]
    for _ in range(int(line)):
        prompt.observe(accuracy=0)
    prompt.flush()
    print(content.strip(), flush=True)
"""
GUARD = 'rule = "improve"\n[observation]\nresults = 20\nguards = { accuracy = { min = 0.8 } }\n'


def eventually(check):
    deadline = time.monotonic() + 30
    while not check():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def results(project, version, scores, name="results.jsonl"):
    project.write({name: "".join(json.dumps({"version": version, "accuracy": score}) + "\n" for score in scores)})
    return name


def tomorrow():
    return datetime.now(UTC) + timedelta(hours=25)


def test_a_running_program_follows_a_promotion_and_its_automatic_rollback(project, tmp_path):
    project.create(target=f'publish = "file://{tmp_path}/out"\nobservations = "file://{tmp_path}/in"\n')
    command = [sys.executable, "-c", APPLICATION, f"file://{tmp_path}/out"]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as program:

        def serve(bad_results=0):
            print(bad_results, file=program.stdin, flush=True)
            return program.stdout.readline().strip()

        assert serve(50) == "Colour: x red"
        project.release()
        eventually(lambda: serve() == "Colour: x")
        assert project.json("observe", "triage")["new_results"] == 0
        serve(200)
        assert project.json("observe", "triage", status=1)["rollback"]["automatic"]
        eventually(lambda: serve() == "Colour: x red")
    assert "A guard fired: accuracy is 0.0% over 200 results" in project.forge("log").stdout
    assert project.api().verify().ok


def test_active_reads_a_store_or_an_export_and_outlives_damage(project, tmp_path, caplog):
    project.create().api().export("triage", tmp_path / "export")
    stored, exported = forge.active("triage", project.root), forge.active("triage", tmp_path / "export")
    old = stored.render(text="x")
    new = project.release().content_hash
    eventually(lambda: stored.version == new)
    stored.observe(accuracy=1)
    stored.render(text="x")
    stored.observe(old.version, accuracy=1)
    stored.observe(accuracy=0.5)
    stored.observe(accuracy="nonsense")
    assert stored.flush()
    seen = project.api().observe("triage")
    assert (seen.new_results, seen.guards[0].mean, project.api().observe("triage").new_results) == (1, 0.5, 0)

    pointer = tmp_path / "export" / ".forge" / "triage.json"
    pointer.write_text(pointer.read_text().replace(old.version, new))
    eventually(lambda: "Still serving" in caplog.text)
    assert exported.files["prompts/triage.md"] == POOR.encode()


def test_a_rollback_that_cannot_be_published_is_degraded_until_it_is(project, tmp_path):
    out = tmp_path / "out"
    first = project.create(target=f'publish = "{out}"\n').active()
    project.release()
    out.rename(tmp_path / "away")
    out.write_text("not a folder")
    assert "applications have not been told" in project.forge("rollback", "triage", "--reason", "x", status=3).stderr
    assert project.api().status().targets["triage"].state == "degraded"
    project.forge("observe", "triage", status=3)
    out.unlink()
    (tmp_path / "away").rename(out)
    project.write({".pulsing/forge.toml": "broken ="})
    project.forge("rollback", "triage", "--reason", "again")
    assert json.loads((out / "triage" / "active.json").read_text())["content_hash"] == first


def test_a_url_that_cannot_be_reached_stops_a_promotion_before_it_happens(project, tmp_path):
    before, candidate = project.create().active(), project.qualified()
    project.edit(".pulsing/forge.toml", "paths =", f'publish = "{os.devnull}/x"\npaths =')
    project.forge("promote", candidate, "--approve", status=3)
    assert project.active() == before


def test_a_window_needs_both_its_time_and_its_results(project):
    version = project.create(policy=GUARD).release().content_hash
    later = project.api(clock=tomorrow)
    assert later.observe("triage").state == "observing"
    assert later.observe("triage", file=results(project, "0" * 8, [1] * 50, "other.jsonl")).state == "observing"
    for scores, new in (([1] * 12, 12), ([1] * 12, 0), ([1] * 19, 7)):
        seen = later.observe("triage", file=results(project, version, scores))
        assert (seen.new_results, seen.state) == (new, "observing")
    assert project.api().observe("triage", file=results(project, version, [1] * 25)).state == "observing"
    assert later.observe("triage").state == "accepted"
    assert later.verify().ok


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ({"accuracy": 1}, "which version"),
        ({"version": "V", "accuracy": 85}, "from 0 to 1"),
        ({"acuracy": 1}, "no column"),
    ],
)
def test_a_bad_file_of_results_is_named_and_counts_for_nothing(project, row, said):
    version = project.create().release().content_hash
    project.write({"results.jsonl": json.dumps(row).replace("V", version)})
    error = project.forge("observe", "triage", "--file", "results.jsonl", status=2).stderr
    assert (said in error, "results.jsonl" in error, "observation.recorded" in project.kinds()) == (True, True, False)


def test_a_short_script_reports_at_exit(project):
    project.create().release()
    script = "import forge; prompt = forge.active('triage'); prompt.render(text='x'); prompt.observe(accuracy=1)"
    assert subprocess.run([sys.executable, "-c", script], cwd=project.root, capture_output=True).stderr == b""
    assert project.api().observe("triage").new_results == 1


def test_a_new_handle_reports_for_what_this_thread_last_rendered(project):
    bad = project.create().release().content_hash
    forge.active("triage", project.root).render(text="x")
    project.api().rollback("triage", "bad")
    eventually(lambda: forge.active("triage", project.root).version != bad)
    forge.active("triage", project.root).observe(accuracy=0)
    assert forge.active("triage", project.root).flush()
    assert project.api().workspace.inbox("triage").names("triage") == [bad]


def test_a_rollback_from_an_old_checkout_goes_where_applications_read(project, tmp_path):
    first, old = project.create().active(), project.read(".pulsing/forge.toml")
    project.release()
    project.edit(
        ".pulsing/forge.toml", "paths =", f'publish = "{tmp_path}/out"\nobservations = "{tmp_path}/in"\npaths ='
    )
    project.api().publish("triage")
    project.write({".pulsing/forge.toml": old})
    project.api().rollback("triage", "bad")
    pointer = json.loads((tmp_path / "out/triage/active.json").read_text())
    assert (pointer["content_hash"], pointer["observations"]) == (first, f"{tmp_path}/in")
    project.api().publish("triage", stop=True)
    assert project.release().published is None


def test_a_files_rows_count_once_for_their_content(project):
    version, api = project.create(policy=GUARD).release().content_hash, project.api()
    project.write({"scores.csv": "id;Accuracy\n" + "same;0E+00\n" * 40})
    assert api.observe("triage", file="scores.csv", version="0" * 8).new_results == 0
    assert api.observe("triage", file="scores.csv", version=version).state == "rolled_back"
    project.release()
    assert api.observe("triage", file="scores.csv", version=version).new_results == 0
    project.write({"scores.csv": "id;Accuracy\n" + "same;1\n" * 41})
    with pytest.raises(forge.ForgeError, match="no longer starts with the 40 rows"):
        api.observe("triage", file="scores.csv", version=version)


def test_a_file_may_have_no_rows_yet_and_a_huge_one_is_not_read(project):
    project.create().release()
    project.write({"scores.csv": "version,accuracy\r\n", "huge.jsonl": ""})
    assert project.api().observe("triage", file="scores.csv").new_results == 0
    os.truncate(project.root / "huge.jsonl", 2**40)
    with pytest.raises(forge.ForgeError, match="larger than 256 MB"):
        project.api().observe("triage", file="huge.jsonl")


def test_a_stray_input_does_not_keep_a_guard_from_firing(project):
    version = project.create(policy=GUARD).release().content_hash
    inbox = project.api().workspace.inbox("triage")
    strays = {
        "9a.jsonl": '{"format":2}\n',
        "9b.jsonl/x": "",
        "9c.jsonl": "[",
        "9d.jsonl": '{"format":1}\n' + '{"accuracy":0}\n' * 40,
    }
    for name, text in strays.items():
        inbox.write(f"triage/{version}/{name}", text.encode())
    seen = project.api().observe("triage", file="missing.jsonl")
    assert (seen.state, len(seen.notes)) == ("rolled_back", 4)


def test_rerunning_the_suite_catches_a_model_that_has_changed(project, model):
    project.create(policy=GUARD).release()
    assert project.api().observe("triage", rerun=Options()).guards[0].mean == 1
    assert project.read() == GOOD
    model.answer = lambda *_: "purple"
    assert project.api().observe("triage", rerun=Options()).state == "rolled_back"
    assert project.read() == POOR


def window(**limit):
    return Window(started_at="2027-01-01T00:00:00Z", hours=0, results=1, alpha=0.05, guards={"m": limit})


def fires(rate, checks, seed):
    chance, watched = random.Random(seed), window(min=0.8)
    for _ in range(checks):
        good = sum(chance.random() < rate for _ in range(10))
        watched = watched.model_copy(update={"batches": ()})
        watched = guards.with_results(watched, {"m": {"1000": good, "0": 10 - good}}, "")
        if guards.readings(watched)[0].fired:
            return True
    return False


def test_false_alarms_stay_within_alpha_however_often_a_guard_is_checked():
    assert sum(fires(0.8, 150, seed) for seed in range(300)) <= 15
    assert all(fires(0.6, 30, seed) for seed in range(50))


@given(st.lists(st.floats(0, 0.3)), st.integers(0, 20))
def test_scores_within_a_limit_never_fire_it_however_they_are_batched(scores, cut):
    watched = window(max=0.3)
    for part in (scores[:cut], scores[cut:]):
        counts = {score: part.count(score) for score in part}
        watched = guards.with_results(watched, {"m": guards.histogram(counts, {"max": 0.3})}, "")
    (reading,) = guards.readings(watched)
    assert (reading.fired, reading.results) == (False, len(scores))
