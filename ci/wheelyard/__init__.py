"""Build, check and release wheels of PyTorch C++/CUDA/ROCm extensions."""

__version__ = "0.1.0"
