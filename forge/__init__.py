"""Forge: release prompts, skills and agent workflows on evidence."""

__version__ = "0.1.0"

# Not from typing, which `forge --help` does not need to import.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from forge.protocol.errors import ForgeError as ForgeError
    from forge.workspace.active import active as active
    from forge.workspace.revisions import Workspace as Workspace

# Every command and every sandboxed worker imports this file, so a name's module is imported only on first use.
_MODULES = {
    "ForgeError": "protocol.errors",
    "active": "workspace.active",
    "Workspace": "workspace.revisions",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'forge' has no attribute '{name}'")
    from importlib import import_module

    value = globals()[name] = getattr(import_module(f"forge.{_MODULES[name]}"), name)
    return value
