"""The networks, in torch."""

from gazecast_models.networks.network import Network
from gazecast_models.networks.storage import load

__all__ = ["Network", "load"]
