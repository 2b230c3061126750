"""Durable agent Sessions.

Pure: `reducer` (events to state), `decisions` (commands to events), `conversation` (events to messages).
Storage: `folder` reads a Session, and `journal` writes it. `owner` carries out commands for the one process that
holds a Session, and `turn` is the agent loop. `client` is the interface that everything else uses.
"""
