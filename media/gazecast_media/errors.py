"""What can be wrong with a video. Each message is one sentence for the user."""

import warnings


class MediaError(Exception):
    """A video cannot be read or written."""


class TruncatedError(MediaError):
    """A video ends before it should. It is raised after all that could be read."""


class TooLargeError(MediaError):
    """A picture is larger than the limit."""


class DamageWarning(UserWarning):
    """Some of a video's packets were damaged."""


def warn_of_damage(name: str, packets: int) -> None:
    if packets:
        what = "1 damaged packet" if packets == 1 else f"{packets} damaged packets"
        message = f"{name} has {what}; the frames that depend on them are patched up or left out."
        warnings.warn(message, DamageWarning, stacklevel=4)
