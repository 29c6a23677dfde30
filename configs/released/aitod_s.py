"""The run behind the authors' aitod-s-best.pth. The other released runs start from this one."""

from ..aitod.dome_s import dataloader, dataset, lr_multiplier, model, optimizer, train

model.queries.paqi.nms_rule = "released"
optimizer.update(lr=2e-4, weight_decay=6.5e-5)
optimizer.params.backbone_lr = 2e-5
train.strong_share = 108 / 160
