"""The commands that the harness mixes. Each notes what it was told is done, on another disk."""

import asyncio
import json
import random
import traceback
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from importlib import import_module
from pkgutil import walk_packages

from forge import Adapters, ForgeError, LocalForgeClient, Workspace
from forge.protocol.errors import as_error
from forge.protocol.events import new_id
from forge.protocol.records import Record, Settings
from forge.session.redaction import Redactor
from forge.tools.catalogue import session_tools, workspace_tools
from forge_evolution.lifecycle import PROMOTABLE, Stage
from tests.project import GOOD

REFUSALS = ("conflict", "validation", "permission_denied")
COMMANDS = ("create", "evaluate", "promote", "rollback", "observe", "checkpoint", "restore", "turn", "gc")
WEIGHTS = (3, 4, 4, 2, 1, 2, 1, 2, 0.2)


def load_everything():
    """Before the forks, or each short life would be spent on imports and schemas."""
    for package in ("protocol", "store", "workspace", "providers", "tools", "session"):
        for module in walk_packages(import_module(f"forge.{package}").__path__, f"forge.{package}."):
            import_module(module.name)
    for name in (
        "forge.environment",
        "forge_evolution.running.engine",
        "regex",
        "httpcore2",
        "anyio._backends._asyncio",
    ):
        import_module(name)
    models = [Record, Settings]
    for model in models:
        models += model.__subclasses__()
        model.model_rebuild()
    for tool in (*workspace_tools(), *session_tools()):
        tool.schema()
    Redactor().settled("")


class Workload:
    def __init__(self, project, seed, notes, troubles):
        """`troubles` are the error codes that this phase may cause, besides refusals."""
        self.project, self.random, self._notes, self._troubles = project, random.Random(seed), notes, troubles
        self.context = ""

    def clock(self):
        return datetime.now(UTC) + timedelta(days=self.random.choice([0] * 8 + [-400, 400]))

    def forever(self):
        while True:
            self._attempt(self.random.choices(COMMANDS, WEIGHTS)[0], True)

    def each_once(self, acknowledge=True):
        for name in COMMANDS:
            self._attempt(name, acknowledge)

    def note(self, **facts):
        with self._notes.open("ab", buffering=0) as notes:
            notes.write(json.dumps(facts).encode() + b"\n")

    def _attempt(self, name, acknowledge):
        try:
            done = getattr(self, name)(self.project.api(clock=self.clock), new_id())
            self.note(did=name, outcome="done", **(done if acknowledge else {}))
        except Exception as raised:
            # An OSError is shown as a storage error, as it is by the command line.
            code = as_error(raised).code
            self.note(did=name, outcome=code)
            if code not in (*REFUSALS, *self._troubles):
                where = "" if isinstance(raised, ForgeError) else traceback.format_exc(-3)
                self.note(fault=f"{name} {self.context}: {code}: {raised} {where}")

    def create(self, api, command):
        with suppress(OSError):
            self.project.write({"prompts/triage.md": f"{command} {GOOD}"})
        api.create_candidate("triage", "a change", command_id=command)
        return {"command": command}

    def evaluate(self, api, command):
        api.evaluate(self._current(api, {Stage.PREPARED}), command_id=command)
        return {"command": command}

    def promote(self, api, command):
        api.promote(self._current(api, PROMOTABLE), approve=True, command_id=command)
        return {"command": command}

    def rollback(self, api, command):
        api.rollback("triage", "a reason", command_id=command)
        return {"command": command}

    def observe(self, api, command):
        api.observe("triage")
        return {}

    def checkpoint(self, api, command):
        self.project.write({f"work/{self.random.randrange(20)}.txt": command})
        return {"revision": Workspace(self.project.root, clock=self.clock).checkpoint().revision}

    def restore(self, api, command):
        history = Workspace(self.project.root, clock=self.clock)
        chosen = self.random.choice([*history.history(10).revisions, "latest"])
        return {"revision": history.restore(chosen, ["work"]).previous}

    def gc(self, api, command):
        Workspace(self.project.root).gc(keep_last=10**6)
        return {}

    def turn(self, api, command):
        session = f"shared-{self.random.randrange(2)}"

        async def take():
            async with LocalForgeClient(self.project.root, Adapters(clock=self.clock)) as client:
                await client.create_session(session_id=session, command_id=session)
                started = await client.start_turn(session, f"say {command}", fresh_context=True)
                return [event async for event in client.turn_events(session, started.seq)][-1].seq

        return {"session": session, "seq": asyncio.run(take())}

    def _current(self, api, stages):
        """The newest Candidate at one of these stages that was made against the active version."""
        waiting = api.status().targets["triage"].open_candidates
        return next((one["candidate_id"] for one in waiting if one["state"] in stages), "none")
