"""Changes to a loaded model that make it faster. They touch that model alone, never its classes."""

import platform
from typing import Any

import torch
from torch import Tensor, nn

# Without VNNI, two products of a byte and a weight are summed in 16 bits, which a wider weight overflows.
_LARGEST_WEIGHT = 63


class Int8Linear(nn.Module):
    """A linear layer in 8-bit integers, with a scale for each token.

    torch's dynamic quantisation has one scale for the whole batch, so that a score would depend on the
    texts beside it, and one outlier would cost every token its precision.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight = linear.weight.detach()
        self.scales = weight.abs().amax(1).clamp_min(1e-8) / _LARGEST_WEIGHT
        integers = (weight / self.scales[:, None]).round().to(torch.int8)
        self.packed = torch.ops.onednn.qlinear_prepack(integers, None)
        self.zero_points = torch.zeros(len(weight), dtype=torch.long)
        self.sums = integers.sum(1) * self.scales
        self.shift = torch.zeros(len(weight)) if linear.bias is None else linear.bias.detach().clone()

    def forward(self, values: Tensor) -> Tensor:
        rows = values.reshape(-1, values.shape[-1])
        low = rows.amin(1, keepdim=True)
        step = (rows.amax(1, keepdim=True) - low).clamp_min_(1e-8) / 255
        # Half a step more turns the cast's truncation into rounding.
        integers = (rows - (low - step / 2)).div_(step).to(torch.uint8)
        product: Tensor = torch.ops.onednn.qlinear_pointwise(
            *(integers, 1.0, 0),
            *(self.packed, self.scales, self.zero_points, None),
            *(1.0, 0, torch.float32, "none", [], ""),
        )
        return product.mul_(step).addcmul_(low, self.sums).add_(self.shift).view(*values.shape[:-1], -1)


def has_fast_int8() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64") and bool(
        torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    )


def quantize(model: nn.Module) -> None:
    """Put the stacked layers in 8 bits. The embeddings and the head are cheap, and stay exact."""
    for name, module in list(model.named_modules()):
        if type(module) is nn.Linear and (".layer." in name or ".layers." in name):
            model.set_submodule(name, Int8Linear(module))


class _PositionBias:
    """DeBERTa's relative-position attention, with the same result for less work.

    The stock method projects all 512 distances at every call, copies them for every text and scores
    every token against each. Here they are projected once, and only those that occur are scored.
    """

    def __init__(self, attention: Any, embeddings: Tensor) -> None:
        heads, self.span = attention.num_attention_heads, attention.pos_ebd_size
        self.keys, self.queries = (
            project(embeddings[: 2 * self.span]).unflatten(1, (heads, -1)).permute(1, 2, 0).contiguous()
            for project in (attention.key_proj, attention.query_proj)
        )

    def __call__(self, query: Tensor, key: Tensor, distances: Tensor, _: Tensor, factor: int) -> Tensor:
        (heads, width, _count), length = self.keys.shape, query.shape[1]
        reach = min(length, self.span)
        near = slice(self.span - reach, self.span + reach)

        def attend(tokens: Tensor, positions: Tensor, offsets: Tensor) -> Tensor:
            scores = tokens.view(-1, heads, length, width) @ positions[:, :, near]
            index = (offsets + reach).clamp_(0, 2 * reach - 1).view(length, length)
            return scores.gather(-1, index.expand(len(scores), heads, -1, -1))

        bias = attend(query, self.keys, distances).add_(attend(key, self.queries, -distances).mT)
        return bias.div_((width * factor) ** 0.5).view(-1, length, length)


def shorten_position_attention(model: Any) -> None:
    config = model.config
    if config.model_type != "deberta-v2" or not getattr(config, "share_att_key", False):
        return
    if not config.relative_attention or set(config.pos_att_type or ()) != {"c2p", "p2c"}:
        return
    encoder = model.base_model.encoder
    embeddings = encoder.get_rel_embedding()
    for layer in encoder.layer:
        layer.attention.self.disentangled_attention_bias = _PositionBias(layer.attention.self, embeddings)


def finish_first_token_only(model: Any) -> None:
    """These classifiers read only the first token, so the end of their last layer needs no other."""
    if model.config.model_type in ("bert", "deberta-v2", "roberta", "xlm-roberta"):
        after_attention = model.base_model.encoder.layer[-1].attention.output
        after_attention.register_forward_pre_hook(lambda _, inputs: tuple(each[:, :1] for each in inputs))
