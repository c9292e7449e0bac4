"""The exceptions that bad input raises. The command line prints them without a traceback."""


class InputError(ValueError):
    """Text, a file or a setting cannot be used. The message names the cause."""


class ModelError(InputError):
    """A model cannot be loaded, exported or converted."""
