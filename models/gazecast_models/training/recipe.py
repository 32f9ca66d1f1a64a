"""The recipe that makes each model of the family from a data folder."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gazecast_models import catalog
from gazecast_models.configs import CONFIGS
from gazecast_models.datasets import DatasetError
from gazecast_models.manifest import ModelError
from gazecast_models.networks import Network, storage
from gazecast_models.training import appearance, loop, validation
from gazecast_models.training.corpus import Corpus
from gazecast_models.training.dynamics import Dynamics
from gazecast_models.training.losses import NSS_WEIGHT
from gazecast_models.training.trust import Trust


@dataclass(frozen=True, slots=True)
class Recipe:
    """teacher: the model whose static maps the encoder copies; None fits it to gaze.

    start: a model whose weights are the starting point. With `new_head`, only its encoder's.
    pictures, runs, frames: the pictures in a batch of the first stage; the runs of frames in a
        batch of the second, and the frames of each between two updates.
    trust_folds: the further heads, each without a share of the clips, whose mistakes the third
        stage learns from. With fewer than 2 it learns from the model's own head.
    leave_out: names of clips that the second stage does not see.
    """

    model: str
    appearance_steps: int
    dynamics_steps: int
    trust_steps: int = 0
    trust_folds: int = 3
    teacher: str | None = None
    start: str | None = None
    new_head: bool = True
    pictures: int = 128
    runs: int = 12
    frames: int = 24
    dynamics_lr: float = 6e-3
    nss_weight: float = NSS_WEIGHT
    temporal: bool = True
    pretrained: bool = True
    leave_out: tuple[str, ...] = ()
    seed: int = 0


RECIPES = {
    "sam-dino": Recipe("sam-dino", 1200, 300),
    "sam-lite": Recipe("sam-lite", 4000, 400, 1500, teacher="sam-dino", nss_weight=0.15),
    "aclnet-lite": Recipe("aclnet-lite", 0, 450, start="sam-lite"),
    "sam-resnet50": Recipe("sam-resnet50", 4000, 3000, pictures=32, runs=4, dynamics_lr=3e-4),
    "aclnet-vgg16": Recipe("aclnet-vgg16", 4000, 3000, pictures=32, runs=4, dynamics_lr=3e-4),
}


def fine_tuning(model: str) -> Recipe:
    """Carry on from a trained model's weights, gently, with its encoder as it is."""
    return Recipe(model, 0, 300, start=model, new_head=False, runs=8, dynamics_lr=1e-3)


def train(recipe: Recipe, corpus: Corpus, run: Path) -> tuple[Network, dict[str, list[float]]]:
    """Train, or carry on with the run in this folder. Returns each stage's losses too."""
    if unknown := set(recipe.leave_out) - set(corpus.names):
        raise DatasetError(f"The data folder has no clip named {min(unknown)}.")
    clips = [clip for clip in corpus.clips if corpus.names[clip] not in recipe.leave_out]
    if recipe.dynamics_steps and not clips:
        raise DatasetError("The recurrent part learns from video, and the data folder has none.")
    provenance = {"recipe": _public(recipe), "data": corpus.names}
    _claim(run, provenance)
    torch.manual_seed(recipe.seed)
    network = _starting_point(recipe).to(corpus.device)

    def looks() -> loop.Stage:
        if not recipe.teacher:
            return appearance.FromGaze(network, corpus, recipe.pictures)
        teacher = storage.read(catalog.weights_folder(recipe.teacher))[0].to(corpus.device)
        return appearance.FromTeacher(network, teacher, corpus, recipe.pictures)

    def moves(taught: Network, on: list[int]) -> Dynamics:
        sizes = recipe.runs, recipe.frames
        return Dynamics(taught, corpus, on, *sizes, recipe.dynamics_lr, recipe.nss_weight)

    def fit(stage: loop.Stage, steps: int, name: str) -> list[float]:
        return loop.fit(stage.to(corpus.device).train(), steps, recipe.seed, run / f"{name}.pt")

    def stranger_to(unseen: list[int], name: str) -> Dynamics:
        torch.manual_seed(recipe.seed)
        other = _with_encoder(Network(network.config), network).to(corpus.device)
        fit(moves(other, [c for c in clips if c not in unseen]), recipe.dynamics_steps, name)
        return moves(other, unseen)

    def trusts() -> Trust:
        folds = min(recipe.trust_folds, len(clips)) if recipe.dynamics_steps else 0
        if folds < 2:
            sources = [moves(network, clips)]
        else:
            sources = [stranger_to(clips[fold::folds], f"fold-{fold}") for fold in range(folds)]
        return Trust(network.fusion.mix, sources, recipe.trust_steps, recipe.seed)

    stages: dict[str, tuple[Callable[[], loop.Stage], int]] = {
        "appearance": (looks, recipe.appearance_steps),
        "dynamics": (lambda: moves(network, clips), recipe.dynamics_steps),
        "trust": (trusts, recipe.trust_steps if network.config.fusion and clips else 0),
    }
    losses = {name: fit(build(), steps, name) for name, (build, steps) in stages.items() if steps}
    storage.save(network, run, provenance, backbone=not network.config.frozen_backbone)
    return network.eval(), losses


def scores(network: Network, corpus: Corpus, clips: list[int], viewers: int | None) -> list[float]:
    """The mean CC, NSS and SIM of these clips."""
    each = [validation.score(network, corpus, clip, viewers) for clip in clips]
    return list(np.mean(each, 0).tolist())


def _starting_point(recipe: Recipe) -> Network:
    start = storage.read(catalog.weights_folder(recipe.start))[0] if recipe.start else None
    if start and not recipe.new_head:
        return start
    config = CONFIGS[recipe.model]
    if not recipe.temporal:
        config = replace(config, temporal=False, look_every_s=0.0)
    network = Network(config, pretrained=recipe.pretrained and not start)
    try:
        return _with_encoder(network, start) if start else network
    except RuntimeError as error:
        raise ModelError(f"{recipe.start} has another encoder than {recipe.model}.") from error


def _with_encoder(network: Network, giver: Network) -> Network:
    weights = giver.encoder.state_dict()
    # The prior's way in was learned together with the giver's head.
    weights |= {name: 0 * w for name, w in weights.items() if name.endswith("prior_weight")}
    network.encoder.load_state_dict(weights)
    return network


def _public(recipe: Recipe) -> dict[str, Any]:
    """With folders by their last name, since this goes into the model."""
    names = {key: getattr(recipe, key) for key in ("model", "teacher", "start")}
    return asdict(recipe) | {key: Path(name).name for key, name in names.items() if name}


def _claim(run: Path, provenance: dict[str, Any]) -> None:
    path, text = run / "run.json", json.dumps(provenance, indent=1)
    if path.exists() and path.read_text(encoding="utf-8") != text:
        raise ModelError(
            f"{run} holds a run with other settings or data (see {path.name}): "
            "repeat them to resume it, or name another folder."
        )
    if not path.exists() and (run / "weights.safetensors").exists():
        raise ModelError(f"{run} already holds a model: name another folder.")
    run.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
