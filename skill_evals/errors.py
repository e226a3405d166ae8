"""Faults that the user can fix. The command line prints these without a traceback."""


class UserError(Exception):
    """Says where and what in `message`, and what to do next in `hint`."""

    exit_status = 2

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(f"{message}\n  {hint}" if hint else message)
        self.message = message
        self.hint = hint


class InputError(UserError):
    """A file, flag or argument is wrong."""


class SetupError(UserError):
    """This machine cannot measure: no harness, login, sandbox, model or disk space."""

    exit_status = 3
