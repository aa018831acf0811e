"""Exceptions for expected failures. Each message names the file or parameter, and the cause."""


class AsdError(Exception):
    """An expected failure, which the CLI reports in one line without a traceback."""


class InputError(AsdError):
    """A video, label file or stored result cannot be used."""


class NoVideoStreamError(InputError):
    """A media file has audio but no video stream."""


class ParseError(InputError):
    """A line of a text file is invalid.

    Args:
        source: The file's path, or a name such as "Standard input".
        line_number: The invalid line, counted from 1.
        cause: What is wrong with it, without a final period.
    """

    def __init__(self, source: object, line_number: int, cause: str) -> None:
        super().__init__(source, line_number, cause)

    def __str__(self) -> str:
        return "{}, line {}: {}.".format(*self.args)


class OutputError(AsdError):
    """An output cannot be written, or would overwrite a file that asdtool did not write."""


class ModelError(AsdError):
    """A model cannot be found, verified, loaded or run."""


class SettingsError(AsdError):
    """An option is out of range, has the wrong type or conflicts with another."""
