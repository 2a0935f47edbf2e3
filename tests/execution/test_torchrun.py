import hashlib
import http.server
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, write_picture


@pytest.mark.slow
def test_two_ranks_fetch_once_and_the_follower_leaves_before_the_attacks(tmp_path, server, monkeypatch):
    served, address = server
    for number in range(40):
        write_picture(tmp_path / f"images/{number % 2}/{number}.png", (6 * number, 200 * (number % 2), 0))
    archive = Path(shutil.make_archive(served / "images", "zip", tmp_path / "images"))
    requests = []
    monkeypatch.setattr(
        http.server.SimpleHTTPRequestHandler,
        "log_request",
        lambda self, *_: requests.append(self.requestline),
    )
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launcher += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "-m"]
    checksum = f"sha256:{hashlib.sha256(archive.read_bytes()).hexdigest()}"
    done = subprocess.run(
        [*launcher, "tests.execution.torchrun_scenario", f"{address}/{archive.name}", checksum, tmp_path],
        cwd=ROOT,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    assert requests == ["GET /images.zip HTTP/1.1"]
    assert len(list((tmp_path / "cache").rglob("39.png"))) == 1
    assert json.loads((tmp_path / "seen.json").read_text()) == {"follower": False, "group": False}
    assert json.loads((tmp_path / "run/result.json").read_text())["accuracy"].keys() >= {"clean", "pgd-linf"}
