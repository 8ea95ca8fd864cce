class CommandError(Exception):
    """A command cannot go on. The message names the cause, and is all that the user is shown."""
