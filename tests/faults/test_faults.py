import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from forge.store.disk import PARTIAL
from tests.project import BIN

CHECKOUT = Path(__file__).parents[2]


def needs(*probe):
    if subprocess.run(["env", *probe], capture_output=True).returncode:
        (pytest.fail if os.environ.get("FORGE_REQUIRE_SANDBOXES") else pytest.skip)(f"{probe[0]} does not work here")


def test_mixed_commands_under_every_kind_of_fault_lose_nothing_that_was_acknowledged():
    needs(*(apart := ["unshare", "--map-root-user", "--mount"]), "true")
    command = [*apart, sys.executable, "-m", "tests.faults.harness", "--kills", "20", "--damages", "2"]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, timeout=500)
    assert done.returncode == 0, done.stdout + done.stderr
    assert {"promote: done", "rollback: done", "turn: done", "create: storage_error"} <= json.loads(done.stdout).keys()


def test_a_promotion_syncs_each_thing_before_the_write_that_depends_on_it(project, tmp_path):
    needs("strace", "true")
    candidate = project.create(count=12).qualified()
    project.api().export("triage", project.root)
    traced = ["strace", "-y", "-o", tmp_path / "trace", "-e", "trace=fsync,rename,renameat,link,linkat,unlink,write"]
    subprocess.run([*traced, BIN / "forge", "promote", candidate, "--approve"], cwd=project.root, check=True)
    calls = [line for line in (tmp_path / "trace").read_text().splitlines() if "= -1" not in line]

    def at(*words):
        return [number for number, call in enumerate(calls) if all(word in call for word in words)]

    named = [number for number in at("link", "/objects/") if not calls[number].startswith("unlink")]
    (swap,) = at("ledger.lock", 'refs/forge/ledger")')
    (intent,), (followed,) = at("rename", "switching.json"), at("rename", "prompts/triage.md")
    for number in named:
        scratch, name = calls[number].split('"')[1:4:2]
        assert at("fsync", scratch)[0] < number < swap
        assert any(number < later < swap for later in at("fsync", f"{os.path.dirname(name)}>"))
    assert named and at("fsync", f"forge/{PARTIAL}")[0] < intent < at("fsync", "ledger.lock")[0] < swap
    assert swap < at("fsync", "refs/forge>")[0] < at("fsync", f"prompts/{PARTIAL}")[0] < followed
    assert followed < at("fsync", "prompts>")[0] < at("unlink", "switching.json")[0] < at("write(1", "Promoted")[0]
