"""PyCUDA's exceptions, two of which have the names of Python's own."""


class Error(Exception):
    pass


class LogicError(Error):
    pass


class LaunchError(Error):
    pass


class MemoryError(Error):
    pass


class RuntimeError(Error):
    pass
