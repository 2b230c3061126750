"""Workspace revisions: exact copies of the working files, kept in the store and brought back without loss."""

from forge.workspace.revisions.results import Change, Checkpoint, Collected, Degraded, History, Restored, Revision
from forge.workspace.revisions.workspace import Workspace

__all__ = ["Change", "Checkpoint", "Collected", "Degraded", "History", "Restored", "Revision", "Workspace"]
