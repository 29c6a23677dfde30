"""Table 1, and the first row of table 3: the four-level D-FINE-S baseline on AI-TOD-v2."""

from ..aitod.dome_s import dataloader, dataset, lr_multiplier, model, optimizer, train

model.neck.defe = model.neck.mwas = model.queries.paqi = None
