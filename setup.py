"""Declares the C kernels. Without a compiler the package installs, and uses PyTorch alone.

With ROBUSTNAS_REQUIRE_KERNELS=1, as in this project's tests, a failed build fails the installation.
"""

import os
from pathlib import Path

from setuptools import Extension, setup

FOLDER = Path("src/robustnas/networks/native/c")
kernels = Extension(
    "robustnas.networks.native._kernels",
    sources=sorted(path.as_posix() for path in FOLDER.glob("*.c")),
    depends=sorted(path.as_posix() for path in FOLDER.glob("*.h")),
    extra_link_args=["-pthread"],
    extra_compile_args=["-O2", "-g0", "-ffp-contract=fast", "-fno-math-errno", "-fno-wrapv", "-Wno-psabi"],
    optional=os.environ.get("ROBUSTNAS_REQUIRE_KERNELS") != "1",
)

setup(ext_modules=[kernels])
