"""Declares the optional C kernels. Without a compiler the package installs and uses PyTorch alone."""

from setuptools import Extension, setup

NATIVE = "src/robustnas/networks/native"
kernels = Extension(
    "robustnas.networks.native._kernels",
    sources=[f"{NATIVE}/kernels.c", f"{NATIVE}/training.c"],
    depends=[f"{NATIVE}/kernels.h"],
    extra_link_args=["-pthread"],
    extra_compile_args=["-O3", "-ffp-contract=fast", "-fno-wrapv", "-Wno-psabi"],
    optional=True,
)

setup(ext_modules=[kernels])
