"""Table 4: H/W 20, read as a window's side in tokens."""

from ..aitod.dome_s import dataloader, dataset, lr_multiplier, model, optimizer, train

model.neck.windows.size = 20
