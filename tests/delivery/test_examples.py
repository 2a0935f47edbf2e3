import os
import subprocess
import sys

import pytest

from tests.support import COMMAND, ROOT


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize(
    ("name", "holds"),
    [
        ("own_proxy", lambda words: float(words[0]) > 0 and words[1].startswith("Genotype(")),
        ("own_space", lambda words: int(words[0]) <= 30_000 and words[1].startswith("chain-")),
        ("own_attack", lambda words: float(words[0]) > 0.7 and float(words[2]) < 0.6),
        ("own_objective", lambda words: 0 < float(words[0]) < 1 and int(words[1]) <= 60_000),
        ("own_strategy", lambda words: 300_000 < int(words[0]) <= 400_000),
    ],
)
@pytest.mark.slow
def test_an_example_runs(tmp_path, name, holds):
    assert holds(output_of(sys.executable, ROOT / "examples" / f"{name}.py", cwd=tmp_path))


def test_an_entry_point_registers_a_plug_in(tmp_path):
    package = tmp_path / "mine-1.0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("[robustnas.proxies]\nmine = own_proxy:Steadiness\n")
    settings = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT / "examples")])}
    words = output_of(*COMMAND, "score", "darts_v2", "--proxy=mine", "--cells=1", "--json", env=settings)
    assert float(words[words.index('{"mine":') + 1].rstrip("},")) > 0
