"""Forge: release prompts, skills and agent workflows on evidence."""

# Every command and every sandboxed worker imports this file, so a name's module is imported only on first use.
lazy from forge.protocol.errors import ForgeError
lazy from forge.workspace.active import active
lazy from forge.workspace.revisions import Workspace

__version__ = "0.1.0"
__all__ = ["ForgeError", "Workspace", "active"]
