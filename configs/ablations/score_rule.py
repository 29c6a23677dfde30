"""The NMS threshold from the class score, as equation 14 prints it."""

from ..aitod.dome_s import dataloader, dataset, lr_multiplier, model, optimizer, train

model.queries.paqi.nms_rule = "score"
