"""The one exception that means "the input is at fault"."""

__all__ = ["InputError"]


class InputError(ValueError):
    """A file, folder, setting or text that cannot be used. The message says why, and what to do."""
