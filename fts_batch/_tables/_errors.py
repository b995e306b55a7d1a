"""Errors about the values in a user's column. The command line adds the file's name to them."""


class ColumnError(ValueError):
    """A column holds a value that cannot be used."""


class ColumnTypeError(TypeError):
    """A column holds values of the wrong type."""
