"""Puts the top-level configs/ folder into the wheel as dome_detr_d2/configs. The rest is in pyproject.toml."""

from setuptools import find_namespace_packages, find_packages, setup

configs = [f"dome_detr_d2.{name}" for name in find_namespace_packages(include=["configs*"], exclude=["*__pycache__"])]

setup(
    packages=[*find_packages(include=["dome_detr_d2*"]), *configs],
    package_dir={"dome_detr_d2": "dome_detr_d2", "dome_detr_d2.configs": "configs"},
)
