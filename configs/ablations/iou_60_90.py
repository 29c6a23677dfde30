"""Table 4: IoU_N 0.6 and IoU_M 0.9."""

from ..aitod.dome_s import dataloader, dataset, lr_multiplier, model, optimizer, train

model.queries.paqi.min_iou = 0.6
