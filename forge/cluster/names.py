"""What Forge's own actors are called."""

import re
from pathlib import Path

from forge.cluster.node import Node
from forge.protocol.errors import Code, ForgeError, suggest

EVALUATOR = "forge/evaluator"
RESERVED = ("forge", "providers", "sessions", "system", "tools")


def tools(workspace: str) -> str:
    return f"tools/ws/{workspace}/_tools"


def sessions(workspace: str) -> str:
    return f"sessions/ws/{workspace}/_sessions"


def workspace_name(root: Path) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", root.name).strip("-_")[:64] or "workspace"


def only_workspace(node: Node) -> str:
    offered = sorted({one.name.split("/")[2] for one, facts in node.survey("tools/ws/").items() if facts})
    if not offered:
        hint = "Start one with `forge worker --workspace DIR`."
        raise ForgeError(Code.WORKER_LOST, "No node of the cluster offers a workspace.", hint=hint, retryable=True)
    if len(offered) > 1:
        raise ForgeError(Code.VALIDATION, "The cluster has several workspaces, so name one.", hint=suggest("", offered))
    return offered[0]
