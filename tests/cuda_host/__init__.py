"""Runs the CUDA path where there is no GPU. It checks results, and says nothing about speed.

`fake_cupy` puts NumPy behind the CuPy calls that the package makes. `kernels` builds the real .cu
files with g++ and `host.h`, and also checks each specialisation with NVRTC.
"""
