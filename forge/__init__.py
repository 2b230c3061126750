"""Forge: release prompts, skills and agent workflows on evidence."""

__version__ = "0.1.0"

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
