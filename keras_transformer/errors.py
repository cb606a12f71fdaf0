"""The exceptions that carry a message for the user."""

__all__ = ["InputError", "TemporaryError"]


class InputError(ValueError):
    """A file, folder, setting or text that cannot be used. The message says why, and what to do."""


class TemporaryError(OSError):
    """A full disk or a lost worker. Nothing is wrong with the call, so it can be tried again."""
