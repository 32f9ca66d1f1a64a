"""Finding an exported model by its name or its path."""

from pathlib import Path

from gazecast_models.configs import CONFIGS
from gazecast_models.manifest import MANIFEST_FILE, Manifest, ModelError

DEFAULT_MODEL = "sam-lite"
SHIPPED = Path(__file__).parent / "weights"


def pulled_folder(name: str) -> Path:
    """Where `gazecast models pull` keeps a model."""
    from platformdirs import user_data_path

    return user_data_path("gazecast") / "models" / name


def weights_folder(model: str) -> Path:
    """The folder with the torch weights of a model of the family, or the folder that is named."""
    if model not in CONFIGS:
        if not Path(model).is_dir():
            raise ModelError(
                f"There is no model named {model!r} and no such folder; "
                "`gazecast models` lists the names."
            )
        return Path(model)
    if not (SHIPPED / model).is_dir():
        raise ModelError(
            f"{model} comes without weights: train it with `gazecast train {model}`, "
            "then give the exported folder as the model."
        )
    return SHIPPED / model


def find(model: str, *, allow_untrained: bool = False) -> Manifest:
    """The manifest of a model of the family, or of the exported model at a path."""
    folder = weights_folder(model)
    if model in CONFIGS and not (folder / MANIFEST_FILE).is_file():
        folder = pulled_folder(model)
        if not (folder / MANIFEST_FILE).is_file():
            raise ModelError(f"{model} is not on this machine: run `gazecast models pull {model}`.")
    manifest = Manifest.load(folder)
    if not manifest.trained and not allow_untrained:
        raise ModelError(f"{folder} holds untrained weights, whose maps mean nothing.")
    return manifest
