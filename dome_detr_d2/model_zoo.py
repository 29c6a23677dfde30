"""The packaged configs, as in Detectron2's `model_zoo`. We publish no trained weights."""

from detectron2.config import instantiate
from omegaconf import DictConfig

from .config.loading import find_config, load_config
from .errors import UserError
from .modeling import DomeDETR
from .utils.devices import choose_device


def get_config_file(config_path: str) -> str:
    """The path of a config such as "aitod/dome_s.py"."""
    return str(find_config(config_path))


def get_config(config_path: str, trained: bool = False) -> DictConfig:
    """A new copy of that config."""
    if trained:
        raise UserError("No trained weights come with the configs. Set train.init_checkpoint: see docs/checkpoints.md.")
    return load_config(config_path)


def get(config_path: str, trained: bool = False, device: str | None = None) -> DomeDETR:
    """Its model, on a GPU if there is one."""
    return instantiate(get_config(config_path, trained).model).to(choose_device(device))
