"""Chooses where the work runs, and says why a GPU cannot be had."""

import ctypes
import logging
import os

import torch

from ..errors import UserError

logger = logging.getLogger(__name__)

DeviceName = str | int | torch.device | None


def choose_device(name: DeviceName) -> torch.device:
    """The named device, or CUDA if there is one and else the CPU."""
    if name in (None, "auto"):
        if not count_gpus() and _has_driver():
            logger.warning(f"Running on the CPU. {_why_so_few()}")
        return torch.device("cuda" if count_gpus() else "cpu")
    try:
        device = torch.device("cuda", name) if isinstance(name, int) else torch.device(name)
    except (RuntimeError, TypeError) as error:
        raise UserError(f"{name!r} is not a device. Try cpu, cuda or cuda:1.") from error
    if device.type not in ("cpu", "cuda"):
        raise UserError(f"The device {name} is not supported. Try cpu or cuda.")
    if device.type == "cuda" and (device.index or 0) >= count_gpus():
        raise UserError(f"The device {name} was asked for. {_why_so_few()}")
    return device


def choose_device_type(name: DeviceName, processes: int) -> str:
    """For a distributed run with `processes` on this machine. It never falls back to the CPU."""
    if str(name).startswith("cpu"):
        return choose_device(name).type
    if processes > count_gpus():
        raise UserError(
            f"This run needs {processes} GPU{'s' * (processes > 1)} on this machine. {_why_so_few()} To run the "
            "processes on the CPU instead, add train.device=cpu."
        )
    if choose_device(name).index is not None:
        raise UserError("With several processes each takes its own GPU. Choose them with CUDA_VISIBLE_DEVICES.")
    return "cuda"


def count_gpus() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def describe_device(device: torch.device) -> str:
    if device.type == "cpu":
        return f"cpu ({torch.get_num_threads()} thread{'s' * (torch.get_num_threads() > 1)})"
    card = torch.cuda.get_device_properties(device)
    return f"cuda ({card.name}, {card.total_memory / 1e9:.0f} GB)"


def _why_so_few() -> str:
    """Each cause, with its remedy."""
    causes = []
    if not (count := count_gpus()) and not _has_driver():
        causes.append(
            "There is no NVIDIA driver here: install one, ask the scheduler for a GPU node, or start the container "
            "with --gpus all."
        )
    if not count and torch.version.cuda is None:
        causes.append(
            f"PyTorch {torch.__version__} is a CPU build: ./run installs a CUDA build once nvidia-smi works, or "
            "when CONDA_OVERRIDE_CUDA is set."
        )
    if causes:
        return " ".join(causes)
    sees = f"PyTorch sees {count or 'no'} GPU{'s' * (count != 1)}"
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return f"{sees}, with CUDA_VISIBLE_DEVICES={visible!r}: list more there, or use fewer."
    if count:
        return f"{sees}: use fewer, or ask the scheduler for more."
    return f"{sees}: check that nvidia-smi lists one, and that its driver is new enough for CUDA {torch.version.cuda}."


def _has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True
