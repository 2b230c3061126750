"""Every verb, and which program carries it out. Each is a module of that name with a typer `app`."""

import sys

import forge
lazy from forge.cli.shell import run

CONTROLLER_VERBS = {
    "demo": "Run the whole loop in a new workspace, offline",
    "init": "Start a workspace, and register its new targets",
    "target": "Make a target from a prompt and a file of cases",
    "import": "Make a target from a promptfoo project",
    "status": "Show the active versions, drift, open Candidates and the next step",
    "candidate": "Freeze a change: create, list, show, diff, archive",
    "eval": "Compare a Candidate with the active version: run, show",
    "evolve": "Search for a better version on the train cases, and prove it on the others",
    "split": "Set some of a suite's cases aside as train cases",
    "promote": "Make a qualified Candidate the active version",
    "approve": "Approve a qualified Candidate",
    "deny": "Refuse a qualified Candidate",
    "rollback": "Go back to an earlier version",
    "gate": "Check a pull request's targets with the base commit's judge",
    "release": "After a merge: evaluate, push, and promote what needs no approval",
    "observe": "Count production results, and roll back if a guard fires",
    "push": "Share the ledger through your git remote",
    "pull": "Take in the team's ledger",
    "publish": "Put the active version where applications read it",
    "export": "Write the verified active files into a folder",
    "log": "Show the ledger's events",
    "verify": "Check the ledger and the revisions against their hashes",
}
OWN_VERBS = {
    "run": "Have an agent take one Turn",
    "chat": "Talk with an agent",
    "session": "Watch and steer Sessions: list, show, attach, approve, cancel and more",
    "checkpoint": "Save the workspace's files as a revision",
    "history": "List the workspace's revisions",
    "diff": "Compare revisions, or one with the present",
    "restore": "Bring back a revision, whole or in part",
    "undo": "Go back to before the last change or restore",
    "gc": "Drop old revisions, and pack the store",
    "tool": "List an agent's tools, or make one governed call",
    "policy": "Check a command against the execution policy",
    "mcp": "Serve the tools to an MCP client",
    "ui": "Open the page: evidence, approvals, history and agents at work",
    "serve": "Serve the API and the page on loopback",
    "worker": "Be a node of a cluster",
    "cluster": "List a cluster's nodes: status",
    "app": "Run an application of named actors: check, up",
    "doctor": "Check this machine and this workspace",
}


def split_verb(arguments: list[str]) -> tuple[str, list[str]]:
    if arguments[:1] == ["--json"]:
        arguments = [*arguments[1:], "--json"]
    if arguments[:1] == ["help"]:
        arguments = [*arguments[1:], "--help"]
    return (arguments[0], arguments[1:]) if arguments else ("--help", [])


def dispatch(arguments: list[str], package: str) -> int:
    verb, rest = split_verb(arguments)
    if verb in ("--help", "-h"):
        sys.stdout.write(_help())
        return 0
    if verb == "--version":
        print(f"forge {forge.__version__}")
        return 0

    return run(package, verb, rest)


def _help() -> str:
    verbs = "".join(f"  {verb:<11}{purpose}\n" for verb, purpose in (CONTROLLER_VERBS | OWN_VERBS).items())
    return f"""\
Usage: forge VERB [ARGUMENTS] [--json]

Release prompts, skills and agent workflows on evidence.

{verbs}
`forge VERB --help` explains each. New here? Try `forge demo`.
Exit status: 0 done, 1 the answer is no, 2 bad input, 3 could not finish, 4 refused.
"""
