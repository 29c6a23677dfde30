"""The acceptance run: whether training and prediction are right on this machine's device, and how fast they are."""
