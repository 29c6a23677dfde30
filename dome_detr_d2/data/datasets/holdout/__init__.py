"""Holds a validation split out of a dataset that has none. docs/validation.md gives the rules."""

from .dividing import Division, divide

__all__ = ["Division", "divide"]
