"""Table 3: DeFE and PAQI."""

from ..aitod.dome_s import dataloader, dataset, lr_multiplier, model, optimizer, train

model.neck.mwas = None
