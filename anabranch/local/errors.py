from anabranch.errors import CommandError


class StackError(CommandError):
    """A part of the local stack cannot run."""
