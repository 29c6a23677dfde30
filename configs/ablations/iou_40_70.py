"""Table 4: IoU_N 0.4 and IoU_M 0.7."""

from ..aitod.dome_s import dataloader, dataset, lr_multiplier, model, optimizer, train

model.queries.paqi.max_iou = 0.7
