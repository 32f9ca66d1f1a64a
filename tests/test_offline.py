"""In a network namespace with only loopback, commands work and try nothing beyond it."""

import json
import re
import shlex
import shutil
import subprocess

import numpy as np
import pytest

from cli import command
from videos import tool


@pytest.fixture
def offline(tmp_path):
    tool("ip")
    if subprocess.run([tool("unshare"), "-rn", "true"], capture_output=True).returncode:
        pytest.skip("this user may not make a network namespace")

    def run(script):
        """Returns the addresses beyond loopback that any process tried, name servers among them."""
        trace = tmp_path / "trace"
        watch = f"-f -qq --seccomp-bpf -e trace=connect,sendto,sendmsg,sendmmsg -o {trace}".split()
        words = [
            "unshare",
            "-rn",
            tool("strace"),
            *watch,
            "bash",
            "-ec",
            f"ip link set lo up; {script}",
        ]
        result = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=500)
        assert result.returncode == 0, result.stderr
        tried = re.findall(r'sin6?_port=htons\((\d+)\).*?"([\d.:a-f]+)"', trace.read_text())
        own = ("127.0.0.1", "::1", "::ffff:127.0.0.1")
        return {(host, port) for port, host in tried if host not in own or port == "53"}

    return run


def test_an_attempt_would_be_seen(offline):
    # The namespace has no route, so nothing leaves it.
    assert offline("(echo >/dev/tcp/192.0.2.1/9) || true") == {("192.0.2.1", "9")}


def test_every_command_works_and_tries_no_connection(offline, clip, tmp_path):
    (tmp_path / "data").mkdir()
    shutil.copy(clip, tmp_path / "data/a.mp4")
    np.savez(tmp_path / "data/a.npz", xy=np.random.default_rng(0).random((45, 12, 2)))
    gazecast = shlex.join(command())
    brief = "--dynamics-steps 1 --runs 1 --frames 2 --no-export"
    script = f"""
        for words in doctor models 'predict data/a.mp4 -o a.npz' 'encode data/a.mp4 -o a.mp4' \\
            'qpmap data/a.mp4 -o q.npz --format numpy' 'reframe data/a.mp4 -o tall.mp4' \\
            'evaluate data --plot e.png' 'live data/a.mp4' \\
            'train sam-lite data -o run --fine-tune {brief}' \\
            'bench --height 90 --seconds 0.5 --streams 2 --json b.json --plot b.png'
        do {gazecast} $words; done
        {gazecast} serve --metrics 127.0.0.1:9090 2>served & server=$!
        {gazecast} study data >studied & study=$!
        trap 'kill $server $study' EXIT
        until grep -q Serving served && grep -q Owner studied
        do kill -0 $server $study; sleep 0.2; done
        {gazecast} predict data/a.mp4 -o b.npz --server localhost:50051
    """
    assert offline(script) == set()
    assert np.load(tmp_path / "b.npz")["maps"].shape == (45, 90, 160)
    figures = json.loads((tmp_path / "b.json").read_text())
    assert {"gazecast", "floor", "our model in eager torch"} <= figures["cpu_ms_a_frame"].keys()
