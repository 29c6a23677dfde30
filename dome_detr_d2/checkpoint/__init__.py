"""Checkpoint files: ours and the authors' released ones, both read without running any code from them."""

from .architecture import describe, register_part
from .checkpoint import Checkpoint
from .io import read_checkpoint, write_checkpoint

__all__ = ["Checkpoint", "describe", "read_checkpoint", "register_part", "write_checkpoint"]
