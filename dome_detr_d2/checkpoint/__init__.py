"""Checkpoint files: ours and the authors' released ones, both read without running any code from them."""

from .architecture import describe
from .checkpoint import Checkpoint
from .io import read_checkpoint, write_checkpoint

__all__ = ["Checkpoint", "describe", "read_checkpoint", "write_checkpoint"]
