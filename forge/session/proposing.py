"""`propose_candidate`: an agent's one way to the ledger. It can freeze a change, and can never judge or release one."""

import json
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from pydantic import Field

from forge.protocol.errors import Code, ForgeError, suggest
from forge.protocol.tools import Capability, ToolResult
from forge.tools.executor import Arguments, ToolCallContext, ToolExecutor
from forge.workspace.config import TargetConfig
from forge.workspace.controller import controller_environment


class Proposal(Arguments):
    target: str
    goal: str = Field(pattern=r"^[^\x00]*$", max_length=10_000)
    """What the change is for."""


class ProposeCandidate(ToolExecutor[Proposal]):
    name = "propose_candidate"
    capability = Capability.EXTERNAL
    confinement = "none"
    arguments = Proposal

    def __init__(self, controller: str, root: Path, targets: Mapping[str, TargetConfig]) -> None:
        self._controller, self._root, self._targets = controller, root, targets
        listed = "; ".join(f"{name} ({', '.join(target.paths)})" for name, target in targets.items())
        self.description = (
            "After editing a target's files, freeze them as a Candidate for people to evaluate and approve."
            f" The targets are: {listed}."
        )

    def run(self, arguments: Proposal, context: ToolCallContext) -> ToolResult:
        if arguments.target not in self._targets:
            hint = suggest(arguments.target, self._targets)
            raise ForgeError(Code.VALIDATION, f"There is no target '{arguments.target}'.", hint=hint, origin="tool")
        caller = context.caller
        named = {"goal": arguments.goal, "session": caller.session_id, "turn": caller.turn_id}
        argv = [self._controller, "candidate", "create", arguments.target, "--json"]
        # This one capability, and only if whoever runs the agent has it.
        may = "candidate.create" in os.environ.get("FORGE_CAPABILITIES", "candidate.create")
        controller = subprocess.Popen(
            [*argv, *(f"--{option}={value}" for option, value in named.items())],
            cwd=self._root,
            env=controller_environment() | {"FORGE_CAPABILITIES": "candidate.create" if may else ""},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        # Killed at any point, it leaves a whole Candidate or none.
        with controller, context.cancellation.calling(controller.kill):
            printed, _ = controller.communicate()
        context.cancellation.check()
        if not printed:
            raise ForgeError(Code.WORKER_LOST, "The controller stopped without an answer.", origin="tool")
        if "error" in (made := json.loads(printed)):
            raise ForgeError.from_json(made["error"])
        facts = {key: made[key] for key in ("candidate_id", "content_hash", "risk_level", "changed_paths")}
        short = made["candidate_id"][:8]
        return ToolResult(f"Made Candidate {short}. Tell the user to run: forge eval run {short}", False, facts)
