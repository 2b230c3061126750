"""Forge on several machines, on the Pulsing actor runtime."""

lazy from forge.cluster.node import Node
lazy from forge.cluster.sessions import ActorForgeClient
lazy from forge.cluster.tools import tool_worker

__all__ = [
    "ActorForgeClient",
    "Node",
    "tool_worker",
]
