"""From the pyramid to boxes: query selection with PAQI, denoising, and the deformable decoder."""
