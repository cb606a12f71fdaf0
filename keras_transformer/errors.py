"""The one exception that means "the input is at fault"."""


class InputError(ValueError):
    """A file, folder, setting or text that cannot be used. The message says why, and what to do."""
