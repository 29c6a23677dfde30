"""Augmentations, as Detectron2's."""
