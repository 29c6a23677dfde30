"""Table 4: T_init 0.03."""

from ..aitod.dome_s import dataloader, dataset, lr_multiplier, model, optimizer, train

model.neck.windows.threshold = 0.03
