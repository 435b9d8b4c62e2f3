"""Run a ViT block in training, without computing the branches that drop path discards."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

MIN_BRANCH_PHOTOS = 2  # torch.compile would specialise a graph for the sizes 0 and 1


class BranchSelection(NamedTuple):
    """The photos for which one residual branch is computed."""

    photo_indices: Tensor
    rows: Tensor  # for each photo, its index in `photo_indices`, or any index if it is dropped
    scales: Tensor  # for each photo; 0 if it is dropped


def select_branch_photos(
    drop_path_scales: Tensor, device: torch.device
) -> list[tuple[BranchSelection, ...]]:
    """Return the selections for each block's attention and MLP.

    `drop_path_scales`, of shape (photos, blocks, 2), is on the host, so no size needs the device.
    """
    scales = drop_path_scales.permute(1, 2, 0)
    order = (scales == 0).argsort(dim=2, stable=True)
    counts = scales.count_nonzero(dim=2).clamp(min=min(MIN_BRANCH_PHOTOS, scales.shape[2]))
    rows = order.argsort(dim=2).minimum(counts[..., None] - 1)

    def create_selection(block: int, branch: int) -> BranchSelection:
        index = block, branch
        fields = order[index][: counts[index]], rows[index], scales[index].contiguous()
        selection = BranchSelection(*(field.to(device, non_blocking=True) for field in fields))
        torch._dynamo.maybe_mark_dynamic(selection.photo_indices, 0)
        return selection

    return [
        tuple(create_selection(block, branch) for branch in (0, 1)) for block in range(len(scales))
    ]


def run_block(
    block: Any, tokens: Tensor, selections: tuple[BranchSelection, ...], class_token_only: bool
) -> Tensor:
    """Return the output of `block`. Without `selections`, no branch is dropped."""

    def compute_branch(index: int, function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        if not selections:
            return function(inputs)
        photo_indices, rows, scales = selections[index]
        return function(inputs[photo_indices])[rows] * scales[:, None, None]

    def attend(inputs: Tensor) -> Tensor:
        normalized = block.norm1(inputs)
        if class_token_only:
            return block.ls1(_compute_class_attention(block.attn, normalized))
        return block.ls1(block.attn(normalized))

    tokens = (tokens[:, :1] if class_token_only else tokens) + compute_branch(0, attend, tokens)
    return tokens + compute_branch(1, lambda x: block.ls2(block.mlp(block.norm2(x))), tokens)


def _compute_class_attention(attention: Any, tokens: Tensor) -> Tensor:
    """Attend from the class token, projecting its one query instead of every key and value."""
    head_count, (batch_size, _, width) = attention.num_heads, tokens.shape
    _, key_weights, value_weights = attention.qkv.weight.view(3, head_count, -1, width)
    query = attention.qkv(tokens[:, 0]).view(batch_size, 3, head_count, -1)[:, 0] * attention.scale
    probabilities = (torch.einsum("bhd,hdw->bhw", query, key_weights) @ tokens.mT).softmax(dim=2)
    values = torch.einsum("bhw,hdw->bhd", probabilities @ tokens, value_weights)
    bias = 0 if attention.qkv.bias is None else attention.qkv.bias.chunk(3)[2]
    return attention.proj(values.reshape(batch_size, 1, -1) + bias)
