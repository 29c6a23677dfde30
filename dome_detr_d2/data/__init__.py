"""From files on disk to batches: readers, registration, augmentation, density targets and the built-in scenes."""
