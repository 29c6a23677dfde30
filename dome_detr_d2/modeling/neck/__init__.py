"""From backbone features to the fused pyramid: DeFE, the window mask, MWAS and GELAN fusion."""
