"""The package as pip delivers it, outside the checkout. Its dependencies come from this environment."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.networks.samples import EXPECTS_KERNELS
from tests.support import ROOT

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation"]
RUN_OFFLINE = """
import sys
def refuse(event, arguments):
    assert event not in ("socket.connect", "socket.getaddrinfo"), event
sys.addaudithook(refuse)
from robustnas.cli.main import main
from robustnas.networks.native import library
assert library.__file__.startswith(sys.argv[1]), library.__file__
print(int(library.native_available()))
main(["run", "--max-params=3000", "--images=50", "--json",
      "--recipe=rapid:epochs=1:epoch_images=128:validation_images=20"])
"""


@pytest.fixture
def sources(tmp_path):
    folder, built = tmp_path / "sources", shutil.ignore_patterns("*.so", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT / "src", folder / "src", ignore=built)
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


def uses_kernels_after_installing(requirement, tmp_path, **settings):
    site = tmp_path / "site"
    subprocess.run(
        [*PIP, "install", *OFFLINE, "--target", site, requirement], check=True, env=os.environ | settings
    )
    done = subprocess.run(
        [sys.executable, "-c", RUN_OFFLINE, site],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    native, result = map(json.loads, done.stdout.splitlines())
    assert (tmp_path / result["model"]).is_file()
    assert "Accuracy under attack" in (tmp_path / result["report"]).read_text("utf-8")
    return native


@pytest.mark.skipif(not EXPECTS_KERNELS, reason="needs a C compiler, and AVX2 on x86-64")
@pytest.mark.slow
def test_from_a_wheel(sources, tmp_path):
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, sources], check=True)
    assert uses_kernels_after_installing(next(tmp_path.glob("*.whl")), tmp_path)


def test_a_compile_error_fails_a_build_that_requires_the_kernels(sources):
    (sources / "src/robustnas/networks/native/c/abi.h").write_text("#error broken on purpose\n")
    done = subprocess.run(
        [sys.executable, "setup.py", "build_ext"],
        cwd=sources,
        env=os.environ | {"ROBUSTNAS_REQUIRE_KERNELS": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode != 0
    assert "broken on purpose" in done.stderr


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.slow
def test_from_a_git_url_without_a_compiler(sources, tmp_path):
    git = ["git", "-C", sources, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "Sources", "--no-gpg-sign"]):
        subprocess.run([*git, *step], check=True)
    assert not uses_kernels_after_installing(
        f"git+{sources.as_uri()}", tmp_path, CC="false", ROBUSTNAS_REQUIRE_KERNELS="0"
    )
