"""The errors that a user can mend, and the one warning."""


class RingsError(Exception):
    """Base class. The command line prints these as one line and exits with status 2."""


class InputError(RingsError, ValueError):
    """An array or a file cannot be used as it is."""


class OptionError(RingsError, ValueError):
    """An option is unknown, or has a value that it does not accept."""


class BackendError(RingsError, RuntimeError):
    """What was asked for needs a package, a device or a service that is not there."""


class NonFiniteWarning(UserWarning):
    """NaN or infinite values were filled from their neighbours before filtering."""
