"""The models that a server has loaded."""

import hashlib
import logging
from dataclasses import dataclass
from functools import cached_property

from gazecast_models import catalog
from gazecast_models.manifest import Manifest
from gazecast_proto import saliency_pb2 as pb
from gazecast_server.backends import cache, open_backend
from gazecast_server.backends.base import Backend, Looker
from gazecast_server.settings import ServerError, Settings

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Model:
    """busy: the backend's lanes that are in use."""

    manifest: Manifest
    backend: Backend
    busy: int = 0

    @cached_property
    def looker(self) -> Looker | None:
        return self.backend if isinstance(self.backend, Looker) else None

    @cached_property
    def digest(self) -> str:
        """The same wherever these weights are loaded, whatever the backend."""
        hashes = (cache.file_hash(self.manifest.graph_path(g, "f16")) for g in ("look", "step"))
        return hashlib.sha256(repr((*hashes, self.manifest.shapes)).encode()).hexdigest()[:32]

    def describe(self) -> pb.Model:
        shapes = self.manifest.shapes
        return pb.Model(
            name=self.manifest.name,
            description=self.manifest.description,
            backend=self.backend.description,
            input_sizes=[pb.Size(width=s.width, height=s.height) for s in shapes],
            map_sizes=[pb.Size(width=s.map[1], height=s.map[0]) for s in shapes],
        )


def load(settings: Settings, *, warm: bool) -> dict[str, Model]:
    """warm: compile every input shape now, so that no stream waits for it."""
    manifests = [catalog.find(name) for name in dict.fromkeys(settings.model)]
    names = [manifest.name for manifest in manifests]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ServerError(f"Two models are named {twice[0]}: export one with another --name.")
    models = {}
    for manifest in manifests:
        slots, threads = settings.max_streams, settings.worker_threads
        backend = open_backend(manifest, settings.backend, slots=slots, threads=threads)
        for shape in manifest.shapes if warm else ():
            backend.prepare(shape)
        models[manifest.name] = model = Model(manifest, backend)
        if warm:  # Now, since the files may be replaced while it runs.
            log.info("Model loaded.", extra={"model": manifest.name, "digest": model.digest})
    return models
