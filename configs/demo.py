"""What `dome-detr demo` trains on the built-in scenes: N, for a shorter time."""

from .custom.dome_n import dataloader, dataset, lr_multiplier, model, optimizer, train

train.max_iter = 1000
train.eval_period = 0
train.log_period = 100
