"""DRFL as equation 4 prints it."""

from ..aitod.dome_s import dataloader, dataset, lr_multiplier, model, optimizer, train

model.criterion.drfl.form = "printed"
