"""4-bit weights from AutoAWQ's GEMM checkpoints."""

from __future__ import annotations

import torch
from torch import Tensor

from wheelyard_kernels._native import ops
from wheelyard_kernels.reference import NIBBLE_SHIFTS, unpack_columns

_TILE, _PER_WORD = 64, 8
_GROUP_SIZES = (32, 64, 128)
# Above this, a GPU's matrix units make up for writing the dense weights and reading them back.
_MOST_GPU_ROWS = 16
_INPUTS_AT_ONCE = 256
_awq_linear = ops.awq_linear.no_grad


def awq_dequantize(
    qweight: Tensor, qzeros: Tensor, scales: Tensor, dtype: torch.dtype = torch.float16
) -> Tensor:
    """The dense weights, of shape `(in_features, out_features)`."""
    result: Tensor = ops.awq_dequantize.default(qweight, qzeros, scales, dtype)
    return result


class AwqLinear(torch.nn.Module):  # type: ignore[misc]
    """`x @ weights + bias`, in the dtype of `x`. It holds the weights only in 4 bits."""

    def __init__(
        self, in_features: int, out_features: int, group_size: int = 128, bias: bool = False
    ) -> None:
        """All zeros, for `load_state_dict` to fill."""
        super().__init__()
        if group_size not in _GROUP_SIZES or in_features <= 0 or in_features % group_size:
            raise ValueError(
                f"the group size must be 32, 64 or 128 and divide {in_features}, not {group_size}"
            )
        self.in_features, self.out_features, self.group_size = in_features, out_features, group_size
        tiles, groups = -(-out_features // _TILE), in_features // group_size
        self.register_buffer(
            "words", torch.zeros(tiles, in_features // _PER_WORD, _TILE, dtype=torch.int32)
        )
        self.register_buffer("zeros", torch.zeros(tiles, groups, _TILE, dtype=torch.uint8))
        # The bits of float16, so that model.bfloat16() does not round them.
        self.register_buffer("scales", torch.zeros(tiles, groups, _TILE, dtype=torch.int16))
        self.register_buffer(
            "bias", torch.zeros(out_features, dtype=torch.float32) if bias else None
        )

    @classmethod
    def from_checkpoint(
        cls, qweight: Tensor, qzeros: Tensor, scales: Tensor, bias: Tensor | None = None
    ) -> AwqLinear:
        """On the device of `qweight`. It keeps no reference to its arguments."""
        _check(qweight, qzeros, scales, bias)
        inputs, (groups, outputs) = qweight.shape[0], scales.shape
        with torch.device(qweight.device), torch.no_grad():
            layer = cls(inputs, outputs, inputs // groups, bias is not None)
            layer.zeros.copy_(_tiled(unpack_columns(qzeros)))
            layer.scales.copy_(_tiled(scales.view(torch.int16)))
            shifts = torch.tensor(NIBBLE_SHIFTS, dtype=torch.int32).view(-1, 1)
            for part, words in zip(
                qweight.split(_INPUTS_AT_ONCE),
                layer.words.split(_INPUTS_AT_ONCE // _PER_WORD, 1),
                strict=True,
            ):
                values = unpack_columns(part).unflatten(0, (-1, _PER_WORD))
                words.copy_(_tiled((values << shifts).sum(1, dtype=torch.int32)))
            if bias is not None:
                layer.bias.copy_(bias)
        return layer

    def forward(self, x: Tensor) -> Tensor:
        # As attributes, these would take a twentieth of a small layer's time.
        own = self._buffers
        weights = own["words"], own["zeros"], own["scales"]
        bias = None if own["bias"] is None else own["bias"].float()
        if torch.is_grad_enabled() and x.requires_grad:
            return ops.awq_linear.default(x, *weights, bias, self.out_features)
        if (
            x.is_cuda
            and x.numel() > _MOST_GPU_ROWS * self.in_features
            and x.shape[-1] == self.in_features
        ):
            dense = ops.awq_expand.default(x.detach(), *weights, self.out_features)
            with torch.autocast("cuda", enabled=False):
                return torch.nn.functional.linear(
                    x, dense, bias if bias is None else bias.to(x.dtype)
                )
        return _awq_linear(x, *weights, bias, self.out_features)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"group_size={self.group_size}, bias={self.bias is not None}"
        )


def _tiled(matrix: Tensor) -> Tensor:
    """From (rows, columns) to (tiles, rows, 64)."""
    padded = torch.nn.functional.pad(matrix, (0, -matrix.shape[1] % _TILE))
    return padded.unflatten(1, (padded.shape[1] // _TILE, _TILE)).transpose(0, 1)


def _check(qweight: Tensor, qzeros: Tensor, scales: Tensor, bias: Tensor | None) -> None:
    if qweight.dim() != 2 or scales.dim() != 2 or not len(scales):
        raise ValueError("qweight and scales must be matrices, as in AutoAWQ's GEMM layout")
    (inputs, words), groups = qweight.shape, len(scales)
    expected: list[tuple[str, Tensor, tuple[int, ...], torch.dtype]] = [
        ("qweight", qweight, (inputs, words), torch.int32),
        ("scales", scales, (groups, words * _PER_WORD), torch.float16),
        ("qzeros", qzeros, (groups, words), torch.int32),
    ]
    if bias is not None:
        expected.append(
            (
                "bias",
                bias,
                (words * _PER_WORD,),
                bias.dtype if bias.is_floating_point() else torch.float16,
            )
        )
    for name, tensor, shape, dtype in expected:
        if tensor.shape != shape:
            raise ValueError(f"{name} must have shape {shape}, not {tuple(tensor.shape)}")
        if tensor.dtype != dtype:
            raise ValueError(f"{name} must have dtype {dtype}, not {tensor.dtype}")
        if tensor.device != qweight.device:
            raise ValueError(f"{name} must be on the device of qweight")
    if inputs % groups:
        raise ValueError(f"{inputs} inputs cannot be in {groups} groups of one size")
