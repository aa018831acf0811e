"""Package discovery. The metadata is in setup.cfg."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["asdtool", "asdtool.*"]), "asdtool_weights"],
    package_dir={"asdtool_weights": "weights"},
)
