"""The gazecast SDK: video in, a map of where people will look out."""

from gazecast.async_client import AsyncClient, AsyncPrediction, AsyncStream
from gazecast.client import Client, Prediction, Stream
from gazecast.connection import Tls
from gazecast.errors import (
    Error,
    InvalidInput,
    NotFound,
    ServerFault,
    ServerFull,
    Timeout,
    Truncated,
    Unauthenticated,
    Unavailable,
)
from gazecast.results import Model, Saliency
from gazecast.viewers import Cursors
from gazecast_media.errors import DamageWarning

__all__ = [
    "AsyncClient",
    "AsyncPrediction",
    "AsyncStream",
    "Client",
    "Cursors",
    "DamageWarning",
    "Error",
    "InvalidInput",
    "Model",
    "NotFound",
    "Prediction",
    "Saliency",
    "ServerFault",
    "ServerFull",
    "Stream",
    "Timeout",
    "Tls",
    "Truncated",
    "Unauthenticated",
    "Unavailable",
]
