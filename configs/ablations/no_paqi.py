"""Table 3: DeFE and MWAS, with 300 fixed queries."""

from ..aitod.dome_s import dataloader, dataset, lr_multiplier, model, optimizer, train

model.queries.paqi = None
