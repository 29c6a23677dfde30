"""Loads configs and resolves them."""
