"""The ways in which the programs end early without a traceback."""

import errno

_NO_ROOM_OR_RIGHT = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS)


class UserError(ValueError):
    """Something that the user can put right. The message names the cause and the file or key."""


class UnreadableImage(UserError):
    """An image's file is damaged or gone, which says nothing about the other images."""


def is_users_to_fix(error: BaseException | None) -> bool:
    """A `UserError`, or a full or forbidden disk met by code that is not ours, such as a log writer."""
    return isinstance(error, UserError) or (isinstance(error, OSError) and error.errno in _NO_ROOM_OR_RIGHT)


class Interrupted(SystemExit):
    """Training was told to stop, and has saved its state. `code` is the status to exit with."""
