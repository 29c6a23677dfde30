"""Finds a dataset's labels, their images and their splits. `folder.read_folder` is the way in."""
