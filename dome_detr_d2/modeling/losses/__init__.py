"""Matching and the training losses."""
