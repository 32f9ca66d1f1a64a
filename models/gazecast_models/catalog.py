"""Finding an exported model by its name or its path."""

import hashlib
from pathlib import Path

from gazecast_models.configs import CONFIGS
from gazecast_models.manifest import MANIFEST_FILE, WEIGHTS_FILE, Manifest, ModelError

DEFAULT_MODEL = "sam-lite"
SHIPPED = Path(__file__).parent / "weights"


def pulled_folder(name: str) -> Path:
    """Where `gazecast models pull` keeps a model. A release with other weights pulls it anew."""
    from platformdirs import user_data_path

    head = SHIPPED / name / WEIGHTS_FILE
    digest = hashlib.sha256(head.read_bytes() if head.is_file() else b"").hexdigest()
    return user_data_path("gazecast") / "models" / f"{name}-{digest[:8]}"


def state(name: str) -> str:
    """Whether a model of the family is "ready" here, "to pull" or "to train"."""
    if any((folder / MANIFEST_FILE).is_file() for folder in (SHIPPED / name, pulled_folder(name))):
        return "ready"
    return "to pull" if (SHIPPED / name).is_dir() else "to train"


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
