"""Data folders: videos and stills with the places where people looked."""

from gazecast_models.datasets.folder import clips, stills
from gazecast_models.datasets.records import Clip, DatasetError, Still

__all__ = ["Clip", "DatasetError", "Still", "clips", "stills"]
