"""The `dome-detr` program. Each command's module is imported only when it runs, so that --help is instant."""

import importlib
import io
import sys
from collections.abc import Sequence

from ..errors import UserError, is_users_to_fix
from .arguments import make_parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns the exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A name must not end a run in an ASCII locale.
    parser = make_parser()
    args, rest = parser.parse_known_args(argv)
    if "overrides" in args and not any(word.startswith("-") for word in rest):
        args.overrides += rest  # Those after an option that came between the overrides.
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    try:
        return importlib.import_module(f".{args.command}", __name__).run(args) or 0
    except (UserError, OSError) as error:
        if not is_users_to_fix(error):
            raise
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
