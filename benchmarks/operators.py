"""Times the installed wheelyard-kernels beside the fastest that torch offers."""

import argparse
import copy
import itertools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch.nn import functional

import wheelyard_kernels as kernels
from wheelyard_kernels import reference
from wheelyard_kernels.selfcheck import random_checkpoint

Call = Callable[[], object]

ROWS = (1, 4, 16, 64, 256, 2048)
# Hidden and feed-forward widths of Qwen2.5 0.5B, Llama 2 7B and Qwen2.5 14B.
MODELS = ((896, 4864), (4096, 11008), (5120, 13824))
GROUP = 128
# A model's layers do not stay in the cache from one token to the next, so weights take turns.
WEIGHT_BYTES = 200 * 2**20


@dataclass(frozen=True)
class Case:
    title: str
    rows: int
    own: Call
    peers: dict[str, Call]
    moved: int
    """These are the bytes that any implementation must read and write."""


def best_times(calls: Sequence[Call], device: str) -> list[float]:
    """Returns medians in seconds. The calls take turns, so that a noisy moment hits them all."""

    def timed(call: Call, count: int) -> float:
        started = time.perf_counter()
        for _ in range(count):
            call()
        if device == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - started) / count

    once = [min(timed(call, 1) for _ in range(2)) for call in calls]
    # A peer that is far behind another is not worth more runs.
    limit = 2 * max(0.05, min(once[1:] or once))
    rounds = [
        [
            timed(call, int(0.03 / each) + 1) if each < limit or not number else each
            for number, (call, each) in enumerate(zip(calls, once, strict=True))
        ]
        for _ in range(5)
    ]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def bandwidth(device: str) -> float:
    """Returns bytes a second, the better of summing and copying more than the caches hold."""
    source = torch.ones(2**27, device=device)
    read, copy = best_times([source.sum, partial(torch.ones_like(source).copy_, source)], device)
    return float(source.nbytes * max(1 / read, 2 / copy))


def compiled(function: Callable[..., object], *arguments: object) -> Call:
    torch.compiler.reset()
    return partial(torch.compile(function, dynamic=False), *arguments)


def eager_add_rms_norm(x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor) -> object:
    total = x + residual
    return functional.rms_norm(total, weight.shape, weight, 1e-6), total


def eager_silu_and_mul(x: torch.Tensor) -> torch.Tensor:
    gate, up = x.chunk(2, dim=-1)
    return functional.silu(gate) * up


def norms(new: Callable[..., torch.Tensor]) -> Iterator[Case]:
    for (width, _), rows in itertools.product(MODELS, ROWS):
        x, weight = new(rows, width), new(width)
        peers: dict[str, Call] = {
            "eager": partial(functional.rms_norm, x, (width,), weight, 1e-6),
            "compile": compiled(reference.rms_norm, x, weight),
        }
        yield Case(
            f"rms_norm {width}", rows, partial(kernels.rms_norm, x, weight), peers, 2 * x.nbytes
        )


def fused_norms(new: Callable[..., torch.Tensor]) -> Iterator[Case]:
    for (width, _), rows in itertools.product(MODELS, ROWS):
        inputs = new(rows, width), new(rows, width), new(width)
        peers: dict[str, Call] = {
            "eager": partial(eager_add_rms_norm, *inputs),
            "compile": compiled(reference.add_rms_norm, *inputs),
        }
        yield Case(
            f"add_rms_norm {width}",
            rows,
            partial(kernels.add_rms_norm, *inputs),
            peers,
            4 * inputs[0].nbytes,
        )


def activations(new: Callable[..., torch.Tensor]) -> Iterator[Case]:
    for (_, width), rows in itertools.product(MODELS, ROWS):
        x = new(rows, 2 * width)
        peers: dict[str, Call] = {
            "eager": partial(eager_silu_and_mul, x),
            "compile": compiled(eager_silu_and_mul, x),
        }
        yield Case(
            f"silu_and_mul {width}",
            rows,
            partial(kernels.silu_and_mul, x),
            peers,
            x.nbytes * 3 // 2,
        )


def in_turn(
    function: Callable[..., object], make: Callable[[], object], size: int
) -> Callable[..., object]:
    weights = itertools.cycle([make() for _ in range(WEIGHT_BYTES // size + 1)])
    return lambda x: function(x, next(weights))


def torchs_int4(
    new: Callable[..., torch.Tensor], inputs: int, outputs: int
) -> Callable[..., object]:
    scales, aten = new(inputs // GROUP, outputs, 2), torch.ops.aten
    if scales.is_cuda:
        values = torch.randint(256, (outputs, inputs // 2), dtype=torch.uint8, device="cuda")
        packed, multiply = aten._convert_weight_to_int4pack(values, 8), aten._weight_int4pack_mm
    else:
        values = torch.randint(16, (outputs, inputs), dtype=torch.int32)
        packed, multiply = (
            aten._convert_weight_to_int4pack_for_cpu(values, 1),
            aten._weight_int4pack_mm_for_cpu,
        )
    return in_turn(
        lambda x, own: multiply(x, own[0], GROUP, own[1]),
        lambda: (packed.clone(), scales.clone()),
        packed.nbytes,
    )


def linears(new: Callable[..., torch.Tensor]) -> Iterator[Case]:
    for inputs, outputs in (*MODELS[:2], MODELS[2][::-1]):
        dense = new(outputs, inputs)
        layer = kernels.AwqLinear.from_checkpoint(
            *random_checkpoint(inputs, outputs, GROUP, dense.device.type)
        )
        size = sum(each.nbytes for each in layer.buffers())
        own = in_turn(lambda x, each: each(x), partial(copy.deepcopy, layer), size)
        peers = {"dense": in_turn(functional.linear, dense.clone, dense.nbytes)}
        if dense.dtype == torch.bfloat16 or not dense.is_cuda:
            peers["int4pack"] = torchs_int4(new, inputs, outputs)
        for rows in ROWS:
            x = new(rows, inputs)
            calls: dict[str, Call] = {name: partial(each, x) for name, each in peers.items()}
            yield Case(f"AwqLinear {inputs}x{outputs}", rows, partial(own, x), calls, size)


def verdict(case: Case, own: float, peers: dict[str, float], speed: float) -> str:
    if min(peers.values()) >= 2 * own:
        return "2x"
    if case.moved / own >= 0.85 * speed:
        return "bandwidth"
    return "dense" if case.rows >= 16 and peers.get("dense", 0) >= 0.9 * own else "MISSED"


def main() -> None:
    groups = {
        "rms_norm": norms,
        "add_rms_norm": fused_norms,
        "silu_and_mul": activations,
        "awq": linears,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--dtype", default="bfloat16", choices=["bfloat16", "float16", "float32"])
    parser.add_argument("--only", choices=groups, action="append")
    options = parser.parse_args()
    new = partial(torch.randn, device=options.device, dtype=getattr(torch, options.dtype))
    speed = bandwidth(options.device)
    print(
        f"torch {torch.__version__}, {options.device}, {options.dtype}, {torch.get_num_threads()} "
        "threads"
    )
    print(f"The CPU variant is {kernels.__cpu_variant__}. Memory moves {speed / 1e9:.0f} GB/s.")
    print(f"{'':24}{'Rows':>5}{'us':>10}{'Peer':>10}{'us':>10}{'Ratio':>7}{'GB/s':>6}  Goal")
    with torch.no_grad():
        for case in (each for name in options.only or groups for each in groups[name](new)):
            own, *times = best_times([case.own, *case.peers.values()], options.device)
            peers = dict(zip(case.peers, times, strict=True))
            best = min(peers, key=peers.__getitem__)
            row = (
                f"{case.title:24}{case.rows:5}{own * 1e6:10.1f}{best:>10}{peers[best] * 1e6:10.1f}"
            )
            row += f"{peers[best] / own:7.2f}{case.moved / own / 1e9:6.0f}"
            print(f"{row}  {verdict(case, own, peers, speed)}", flush=True)


if __name__ == "__main__":
    main()
