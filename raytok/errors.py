"""The errors that raytok raises on purpose."""


class RaytokError(Exception):
    """The base of them all. The message names the cause."""


class InputError(RaytokError, ValueError):
    """A text, file, column or option cannot be used."""


class InputTypeError(InputError, TypeError):
    """A value has the wrong type."""


class ModelError(RaytokError, ValueError):
    """A model cannot be found, or cannot be used for the job."""


class InvalidTokenizerError(ModelError):
    """A tokenizer.json is malformed."""


class UnsupportedTokenizerError(ModelError):
    """A tokenizer.json is valid, but has a step that the chosen engine lacks."""


class JobError(RaytokError, RuntimeError):
    """A job could not start or could not finish."""
