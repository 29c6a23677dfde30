"""How many queries and windows the model spent (the paper's table 7 and equation 16)."""

import numpy as np


def query_statistics(queries: np.ndarray, windows: np.ndarray, objects: np.ndarray) -> dict[str, float]:
    """From three counts for each image. QAR is the share of images with more queries than objects."""
    return {
        "queries_mean": float(queries.mean()),
        "queries_std": float(queries.std()),
        "windows_mean": float(windows.mean()),
        "windows_std": float(windows.std()),
        "QAR": float((queries > objects).mean()),
    }
