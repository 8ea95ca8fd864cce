"""The errors that end a command with a message rather than a traceback."""


class CommandError(Exception):
    """A command cannot go on. The message names the cause, and is all that the user is shown."""


class StackError(CommandError):
    """A part of the local stack cannot run."""


class PortTaken(StackError):
    def __init__(self, port: int) -> None:
        super().__init__(f"Port {port} is taken, or not open to this account. Choose another with --port.")
