"""The package's exceptions. The extension finds them here by name."""


class Error(RuntimeError):
    """The base of every exception that libpager raises.

    It is raised itself when a driver call fails, a transfer stalls, or the device is lost.
    """


class InvalidArgumentError(Error, ValueError):
    """An argument makes no sense, such as a budget that is not a size."""


class NotFoundError(Error, FileNotFoundError):
    """There is no such file or folder."""


class BadFileError(Error, OSError):
    """A file is truncated, damaged, unreadable or not a model, or it changed while open."""


class NoDeviceError(Error):
    """The device is not there, or cannot page."""


class BudgetTooSmallError(Error, ValueError):
    """The budget cannot hold the largest weight. The message gives the smallest that works."""


class BusyError(Error):
    """Weights that are in use are in the way, as when they leave no room in the budget."""


class OutOfMemoryError(Error, MemoryError):
    """The device or the host has no more memory or addresses, whatever the budget."""


class UnsupportedError(Error):
    """This cannot be done with paged weights, such as paging a sparse parameter."""
