"""Forge on several machines, on the Pulsing actor runtime."""

lazy from forge.cluster.app_spec import ActorSpec, Application, ApplicationSpec, ServiceSpec
lazy from forge.cluster.node import Node
lazy from forge.cluster.services import ServiceContext
lazy from forge.cluster.sessions import ActorForgeClient
lazy from forge.cluster.tools import tool_worker

__all__ = [
    "ActorForgeClient",
    "ActorSpec",
    "Application",
    "ApplicationSpec",
    "Node",
    "ServiceContext",
    "ServiceSpec",
    "tool_worker",
]
