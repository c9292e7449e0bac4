"""The exceptions that bad input raises. The command line prints them without a traceback."""


class InputError(ValueError):
    """Text, a file or a setting cannot be used. The message names the cause."""


class InputWarning(UserWarning):
    """A file may not mean what it was taken to. The message says how it was read."""


class ModelError(InputError):
    """A model cannot be loaded, exported or converted."""


class DeviceError(InputError, RuntimeError):
    """A GPU is missing, full or has failed."""


class DivergedError(InputError):
    """Training stopped because its loss or gradient was not finite."""


class LayerError(InputError, RuntimeError):
    """A layer's argument has the wrong shape, type or device. torch raises either base for that."""


class TooLongError(InputError):
    """Some sentences are over the limit. `indices` lists all of them, and nothing was computed."""

    def __init__(self, message: str, indices: tuple[int, ...] = (), reason: str = "") -> None:
        super().__init__(message)
        self.indices = indices
        self.reason = reason  # The message without its subject.
