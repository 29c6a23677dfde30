"""Table 2: the four-level D-FINE-L baseline on VisDrone."""

from ..visdrone.dome_l import dataloader, dataset, lr_multiplier, model, optimizer, train

model.neck.defe = model.neck.mwas = model.queries.paqi = None
