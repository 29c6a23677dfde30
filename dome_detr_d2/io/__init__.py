"""Files in and out: images, rasters and video; results as JSON and as maps."""
