"""Functions that run in a sandboxed process: both ends of the protocol."""
