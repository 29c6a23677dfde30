"""The `dome-detr` program. The commands are imported only when one runs, so that --help is instant."""

import io
import sys
from collections.abc import Sequence
from contextlib import nullcontext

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
    from . import commands
    from .printing import printing_the_log

    try:
        with nullcontext() if args.command == "train" else printing_the_log():
            return getattr(commands, args.command)(args) or 0
    except (UserError, OSError) as error:
        if not is_users_to_fix(error):
            raise
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
