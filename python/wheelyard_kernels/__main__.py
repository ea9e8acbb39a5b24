"""Prints the build and its chosen variants, and checks the operators on this machine."""

import argparse

import torch

from wheelyard_kernels import __cpu_variant__, __version__, _native, selfcheck


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m wheelyard_kernels", description=__doc__)
    parser.add_argument("--shapes", type=int, default=4, help="how many random shapes to check")
    shapes = max(1, parser.parse_args().shapes)
    print(f"wheelyard-kernels {__version__}, with torch {torch.__version__}")
    print(f"CPU module: {__cpu_variant__}")
    print(
        f"CUDA module: {getattr(_native.cuda, '__variant__', 'loaded') if _native.cuda else 'none'}"
    )
    has_gpu = _native.cuda and torch.cuda.is_available()
    for device in ("cpu", "cuda") if has_gpu else ("cpu",):
        for seed in range(shapes):
            selfcheck.check(device, seed)
        if device == "cuda":
            selfcheck.check_in_graph()
        print(
            f"Self-check on {torch.cuda.get_device_name() if device == 'cuda' else 'the CPU'}: "
            "passed"
        )
    if _native.cuda and not has_gpu:
        print("There is no GPU, so the CUDA kernels were not run.")


if __name__ == "__main__":
    main()
