"""No confinement at all, for a command that a person has let out. `select` never returns it."""

from forge.sandbox.backend import Sandbox
from forge.sandbox.profile import View
from forge.sandbox.supervisor.plan import Plan


class Unconfined(Sandbox):
    """The supervisor still owns the process tree and counts its memory."""

    name = "off"
    system = ("/",)
    remedy = ""

    def missing(self) -> str | None:
        return None

    def confine(self, plan: Plan, view: View) -> None:
        return
