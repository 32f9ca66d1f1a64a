"""What can be wrong with a video. Each message is one sentence for the user."""


class MediaError(Exception):
    """A video cannot be read or written."""


class TruncatedError(MediaError):
    """A video ends before it should. It is raised after all that could be read."""


class TooLargeError(MediaError):
    """A picture is larger than the limit."""
