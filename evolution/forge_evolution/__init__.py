"""Forge's controller."""
