"""The ways in which the programs end early without a traceback."""


class UserError(ValueError):
    """Something that the user can put right. The message names the cause and the file or key."""


class Interrupted(SystemExit):
    """Training was told to stop, and has saved its state. `code` is the status to exit with."""
