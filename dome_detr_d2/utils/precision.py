"""The precision of the network's features. Box arithmetic and the losses always stay in exact float32."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from ..errors import UserError

_DTYPES = {"float32": torch.float32, "tf32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


@dataclass(frozen=True)
class Precision:
    """
    Attributes:
        name: tf32 is float32 in which a GPU rounds the factors of convolutions and matrix products to 10 bits. Box
            arithmetic has no such products.
    """

    name: str
    device_type: str

    @classmethod
    def choose(cls, name: str, device: torch.device) -> "Precision":
        """Resolves "auto", which is mixed precision on a GPU."""
        if name not in ("auto", *_DTYPES):
            raise UserError(f"The precision is {name!r}; choose from auto, {', '.join(_DTYPES)}.")
        if device.type != "cuda":
            name = "float32" if name in ("auto", "tf32") else name
        elif name == "auto":
            name = "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
        return cls(name, device.type)

    def autocast(self) -> torch.autocast:
        """For a forward pass."""
        dtype = _DTYPES[self.name]
        return torch.autocast(self.device_type, None if dtype == torch.float32 else dtype, dtype != torch.float32)

    @contextmanager
    def products(self) -> Iterator[None]:
        """For forward and backward passes. Left to PyTorch, convolutions would use TF32 and matrix products not."""
        if self.device_type != "cuda":
            yield
            return
        # The newer settings can always be read. Setting the older sets both, and the compiler still reads those.
        matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
        before = matmul.fp32_precision == "tf32", cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined]
        matmul.allow_tf32 = cudnn.allow_tf32 = self.name == "tf32"
        try:
            yield
        finally:
            matmul.allow_tf32, cudnn.allow_tf32 = before

    @contextmanager
    def inference(self) -> Iterator[None]:
        with self.products(), self.autocast():
            yield
