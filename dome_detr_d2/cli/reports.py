"""Guards the file that a command's --json names."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ..errors import UserError
from ..io.files import read_json


def check_report_path(path: Path, *layouts: Collection[str]) -> None:
    """Only an empty file, or an earlier report with the keys of one of `layouts`, may be replaced."""
    if not path.exists() or (path.is_file() and path.stat().st_size == 0):
        return
    with suppress(UserError):
        if path.is_file() and isinstance(report := read_json(path), dict) and set(report) in map(set, layouts):
            return
    raise UserError(
        f"--json would replace {path}, which is not an earlier report of this command. Choose another name."
    )
