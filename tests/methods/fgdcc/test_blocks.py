import pytest
import torch
from timm.models.vision_transformer import Block

from tepal.methods.fgdcc.blocks import run_block, select_branch_photos


@pytest.mark.parametrize("class_token_only", [False, True])
@pytest.mark.parametrize(
    ("is_kept", "expected_count"),
    [([1, 1, 1, 1], 4), ([0, 1, 1, 1], 3), ([0, 0, 1, 0], 2), ([0, 0, 0, 0], 2), ([0], 1)],
    ids=str,
)
def test_run_block_skips_dropped_branches(is_kept, expected_count, class_token_only):
    torch.manual_seed(0)
    block, counts = Block(16, 2, qkv_bias=True, init_values=0.5), []
    tokens = torch.randn(len(is_kept), 5, 16, requires_grad=True)
    scales = 1.25 * torch.tensor([is_kept[::-1], is_kept]).T
    expected = tokens + scales[:, 0, None, None] * block.ls1(block.attn(block.norm1(tokens)))
    expected = expected + scales[:, 1, None, None] * block.ls2(block.mlp(block.norm2(expected)))
    expected = expected[:, :1] if class_token_only else expected

    for norm in block.norm1, block.norm2:
        norm.register_forward_pre_hook(lambda _, inputs: counts.append(len(inputs[0])))
    [selections] = select_branch_photos(scales[:, None], tokens.device)
    actual = run_block(block, tokens, selections, class_token_only)
    assert counts == [expected_count] * 2
    torch.testing.assert_close(actual, expected)
    gradients = (
        torch.autograd.grad(output.square().mean(), [tokens, *block.parameters()])
        for output in (actual, expected)
    )
    torch.testing.assert_close(*gradients)


def test_run_block_compiles_once_for_any_number_of_kept_photos():
    graphs, block = [], Block(16, 2, qkv_bias=True)
    torch.compiler.reset()
    compiled = torch.compile(
        run_block, backend=lambda graph, _: graphs.append(graph) or graph, dynamic=False
    )
    tokens = torch.randn(6, 5, 16)
    for counts in (6, 6), (5, 3), (0, 6), (1, 2):
        scales = (torch.arange(6)[:, None, None] < torch.tensor(counts)).float()
        [selections] = select_branch_photos(scales, tokens.device)
        expected = run_block(block, tokens, selections, False)
        torch.testing.assert_close(compiled(block, tokens, selections, False), expected)
    assert len(graphs) == 1
