"""Forge: release prompts, skills and agent workflows on evidence."""

# Every command and every sandboxed worker imports this file, so it imports nothing itself.
__version__ = "0.1.0"
