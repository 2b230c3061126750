"""A workspace: its configuration, its files and its active versions."""
