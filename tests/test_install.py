"""An install in a new environment works outside the checkout, without torch."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from cli import assert_one_sentence

ROOT = Path(__file__).parents[1]


def run(*words, **options):
    return subprocess.run(words, check=True, capture_output=True, text=True, **options).stdout


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    run(sys.executable, "-m", "venv", folder := tmp_path_factory.mktemp("venv"))
    return folder / "bin"


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_install_predicts(environment, clip, tmp_path, way):
    pip, program = environment / "pip", environment / "gazecast"
    if way == "wheel":
        run(pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
        (source,) = tmp_path.glob("*.whl")
        assert any(name.endswith("weights/TERMS.md") for name in zipfile.ZipFile(source).namelist())
    elif (ROOT / ".git").exists() and shutil.which("git"):
        source = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    run(pip, "uninstall", "--yes", "gazecast")
    run(pip, "install", "--no-compile", source)
    run(program, "predict", clip, "-o", "maps.npz", cwd=tmp_path)
    assert np.load(tmp_path / "maps.npz")["maps"].shape == (45, 90, 160)
    training = subprocess.run(
        [program, "train", "sam-lite", ".", "-o", "run"], capture_output=True, text=True
    )
    assert_one_sentence(training, "torch", "gazecast[train]")
