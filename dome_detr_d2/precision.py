"""Mixed precision. The model itself keeps box arithmetic and the losses in float32."""

import torch

from .errors import UserError

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision == "auto" and device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    if precision == "auto":
        return torch.float32
    if precision not in _DTYPES:
        raise UserError(f"The precision is {precision!r}; choose from auto, {', '.join(_DTYPES)}.")
    return _DTYPES[precision]
