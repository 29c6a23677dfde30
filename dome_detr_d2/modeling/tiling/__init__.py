"""From images of any size to tiles for the network, and from its boxes to those of the whole image."""
