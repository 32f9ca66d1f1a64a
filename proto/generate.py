"""Write gazecast_proto's generated code: `python proto/generate.py [FOLDER]`."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

HERE = Path(__file__).parent


def generate(folder: Path) -> None:
    # protoc names a Python module after the file's import path, and `gazecast` is the SDK's name,
    # so the file is mounted under gazecast_proto.
    outputs = [f"--{kind}_out={folder}" for kind in ("python", "grpc_python", "mypy", "mypy_grpc")]
    command = ["-Igazecast_proto=gazecast/v1", *outputs, "gazecast_proto/saliency.proto"]
    plugins = sysconfig.get_path("scripts") + os.pathsep + os.environ.get("PATH", "")
    subprocess.run(
        [sys.executable, "-m", "grpc_tools.protoc", *command],
        cwd=HERE,
        env={**os.environ, "PATH": plugins},
        check=True,
    )


if __name__ == "__main__":
    generate(Path(sys.argv[1] if len(sys.argv) > 1 else HERE).resolve())
