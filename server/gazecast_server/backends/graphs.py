"""The tensors of a model's two graphs, as `gazecast_models.manifest` describes them."""

from gazecast_models.manifest import Graph, Manifest, Shape

INPUTS: dict[Graph, tuple[str, ...]] = {
    "look": ("luma", "chroma", "prior"),
    "step": ("luma", "features", "prior", "viewers", "dt_s", "state"),
}
OUTPUTS: dict[Graph, tuple[str, ...]] = {"look": ("features",), "step": ("map", "next_state")}


def row_sizes(shape: Shape) -> dict[str, tuple[int, ...]]:
    """Each tensor's size for one stream, which is without the batch axis."""
    return {
        "luma": (shape.height, shape.width),
        "chroma": (2, shape.height // 2, shape.width // 2),
        "features": shape.features,
        "prior": shape.map,
        "viewers": (),
        "dt_s": (),
        "state": shape.state,
        "map": shape.map,
        "next_state": shape.state,
    }


def is_large(manifest: Manifest) -> bool:
    """Whether the backbone is so heavy that one frame keeps a whole processor busy."""
    path = manifest.graph_path("look", "f16")
    return path.exists() and path.stat().st_size > 16 << 20
