"""Forge's tools in other systems' terms. Only mapping: every call goes through the runtime and its gate."""
