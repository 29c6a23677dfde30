"""What an augmentation's `get_transform` can ask for besides the image and its boxes."""

from collections.abc import Callable
from dataclasses import dataclass

from ..datasets.records import Record


@dataclass(frozen=True)
class Step:
    """What augmentations may know of the training step that a sample is for."""

    progress: float  # The share of training that is done.
    batch_draw: float  # Uniform in [0, 1), and the same for the whole batch.
    draw_record: Callable[[], Record]  # Gives a random other image.
