class StackError(Exception):
    """A part of the local stack cannot run. The message names the cause, for the user to read."""
