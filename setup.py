"""Maps cuda_kernels/ into the package. The metadata is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["nabu_rings*"]), "nabu_rings.cuda_kernels"],
    package_dir={"nabu_rings": "nabu_rings", "nabu_rings.cuda_kernels": "cuda_kernels"},
    package_data={
        "": ["py.typed", "*.pyi", "*.html", "*.css", "*.js"],
        "nabu_rings.cuda_kernels": ["*.cu", "*.cuh"],
    },
)
