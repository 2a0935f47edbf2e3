"""Declares the optional C kernels. Without a compiler the package installs and uses PyTorch alone."""

from setuptools import Extension, setup

kernels = Extension(
    "robustnas.networks.native._kernels",
    sources=["src/robustnas/networks/native/kernels.c"],
    extra_compile_args=["-O3", "-ffp-contract=fast", "-fno-wrapv", "-Wno-psabi"],
    optional=True,
)

setup(ext_modules=[kernels])
