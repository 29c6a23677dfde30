"""Table 1: the four-level D-FINE-M baseline on AI-TOD-v2."""

from ..aitod.dome_m import dataloader, dataset, lr_multiplier, model, optimizer, train

model.neck.defe = model.neck.mwas = model.queries.paqi = None
