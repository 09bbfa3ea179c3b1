"""Pooling layers in which the instances of a bag first attend to one another."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad, scaled_dot_product_attention

from bagwise.nn.layers import MLP, Linear, round_bfloat16
from bagwise.nn.layout import BagLayout
from bagwise.nn.pooling import PackedPooling, Pooled

EXACT_UP_TO = 512
# One more call of the attention kernel takes about as long as this many pairs of instances.
_PAIRS_PER_CALL = 8000
_QUICKER_UNFUSED_UP_TO = 96


class SelfAttention(nn.Module):
    """Multi-head softmax(QK'/√d)V within each bag (Vaswani et al. 2017).

    Bags of more than `EXACT_UP_TO` instances take Nyström's approximation, which is linear in the
    size of the bag. The choice depends on the bag alone, and never on its batch.

    Args:
        landmarks: The rank of that approximation.
        ordered: Rotate queries and keys by their instance's position (Su et al. 2021), so that
            attention can depend on how far one instance lies before or after another.
    """

    def __init__(self, width: int, heads: int, landmarks: int, *, ordered: bool = False) -> None:
        super().__init__()
        self.heads, self.landmarks, self.ordered = heads, landmarks, ordered
        self.head_width = 2 * math.ceil(width / (2 * heads))
        self.qkv = Linear(width, 3 * heads * self.head_width, bias=False)
        self.out = Linear(heads * self.head_width, width)

    def forward(self, rows: Tensor, layout: BagLayout) -> Tensor:
        qkv = self.qkv(rows)
        if layout.is_traced or _is_quicker_together(layout):
            return self.out(layout.rows(self._attend(qkv, layout)))
        bags = qkv.split(layout.sizes.tolist())
        attended = [self._attend(bag, BagLayout(1, len(bag), bag.device))[0] for bag in bags]
        return self.out(torch.cat(attended))

    def _attend(self, qkv: Tensor, layout: BagLayout) -> Tensor:
        parts = layout.padded(qkv).unflatten(-1, (3, self.heads, self.head_width)).unbind(2)
        q, k, v = (x.transpose(1, 2) for x in parts)
        if self.ordered:
            q, k = _rotated(q, k)
        if layout.is_traced:
            attended = _either_attention(q, k, v, self.landmarks)
        elif layout.longest > EXACT_UP_TO and self.training and self.qkv.is_mixed(layout.longest):
            attended = _nystrom_in_bfloat16(q, k, v, self.landmarks)
        elif layout.longest > EXACT_UP_TO:
            attended = nystrom_attention(q, k, v, self.landmarks)
        else:
            keys = None if layout.mask is None else layout.mask[:, None, None]
            is_small = self.training and q.is_cpu and layout.longest <= _QUICKER_UNFUSED_UP_TO
            attended = (_unfused if is_small else scaled_dot_product_attention)(q, k, v, keys)
        return attended.transpose(1, 2).flatten(2)

    def of_first(self, x: Tensor, layout: BagLayout) -> tuple[Tensor, Tensor]:
        """For the first instance of padded bags: its exact output, and its logits for each head.

        With one query, the keys' and values' weights can be applied to the query and to the
        result, in place of to every instance.
        """
        to_query, to_key, to_value = self.qkv.weight.unflatten(0, (3, self.heads, -1))
        query = x[:, 0] @ to_query.mT / math.sqrt(self.head_width)
        logits = layout.masked((query @ to_key).transpose(0, 1) @ x.mT)
        attended = (logits.softmax(-1) @ x).transpose(0, 1) @ to_value.mT
        return self.out(attended.transpose(0, 1).flatten(1)), logits


def _is_quicker_together(layout: BagLayout) -> bool:
    if layout.longest > EXACT_UP_TO:
        return layout.count == 1
    if layout.mask is None:
        return True
    apart = int((layout.sizes**2 + _PAIRS_PER_CALL).sum())
    return layout.count * layout.longest**2 <= apart


def _unfused(q: Tensor, k: Tensor, v: Tensor, keys: Tensor | None = None) -> Tensor:
    """`scaled_dot_product_attention` from plain products, which a CPU can train faster."""
    logits = (q / q.shape[-1] ** 0.5) @ k.mT
    if keys is not None:
        logits = logits + keys.to(logits.dtype).log()
    return logits.softmax(-1) @ v


def _rotated(q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    """Each pair of features turns at its own rate, from one radian per instance downwards."""
    pairs = int(q.shape[-1]) // 2
    rates = 1000 ** -(torch.arange(pairs, device=q.device, dtype=q.dtype) / pairs)
    angles = torch.arange(q.shape[-2], device=q.device)[:, None] * rates
    cos, sin = angles.cos(), angles.sin()

    def turned(x: Tensor) -> Tensor:
        first, second = x.chunk(2, dim=-1)
        return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1)

    return turned(q), turned(k)


def nystrom_attention(q: Tensor, k: Tensor, v: Tensor, landmarks: int) -> Tensor:
    """softmax(QK̃') softmax(Q̃K̃')⁺ softmax(Q̃K')V, for one bag (Xiong et al. 2021).

    The landmarks Q̃ and K̃ are the means of equally long runs of instances.
    """
    q_means, k_means = _landmarks(q, k, landmarks)
    summaries = _inverse_between(q_means, k_means) @ scaled_dot_product_attention(q_means, k, v)
    return scaled_dot_product_attention(q, k_means, summaries)


def _nystrom_in_bfloat16(q: Tensor, k: Tensor, v: Tensor, landmarks: int) -> Tensor:
    """`nystrom_attention` for training on a CPU. The pseudo-inverse stays in float32."""
    size, (q_means, k_means) = q.shape[-2], _landmarks(q, k, landmarks)
    q, k, v = map(round_bfloat16, (q, k, v))
    real = torch.arange(k.shape[-2]) < size
    of_keys = _unfused(q_means.bfloat16(), k, v, real).float()
    summaries = _inverse_between(q_means, k_means) @ of_keys
    return _unfused(q, k_means.bfloat16(), summaries.bfloat16())[..., :size, :].float()


def _landmarks(q: Tensor, k: Tensor, landmarks: int) -> tuple[Tensor, Tensor]:
    size = q.shape[-2]
    run = torch.arange(size, device=q.device) * landmarks // size
    members = run == torch.arange(landmarks, device=q.device)[:, None]
    counts = members.sum(-1, keepdim=True).clamp(min=1)

    def means(x: Tensor) -> Tensor:
        rows = x[0].transpose(0, 1).flatten(1)
        # Adding by index is quicker, but it is not repeatable on a GPU and cannot be exported.
        if x.is_cpu and not isinstance(size, Tensor):
            sums = rows.new_zeros(landmarks, rows.shape[1]).index_add_(0, run, rows)
        else:
            sums = members.to(x.dtype) @ rows
        return (sums / counts).unflatten(1, (x.shape[1], -1)).transpose(0, 1)[None]

    return means(q), means(k)


def _either_attention(q: Tensor, k: Tensor, v: Tensor, landmarks: int) -> Tensor:
    """An exported graph cannot branch on the bag's size, so it computes both and takes one."""
    size: Any = q.shape[-2]
    queries, keys, values = (x[:, :, :EXACT_UP_TO] for x in (q, k, v))
    exact = scaled_dot_product_attention(queries, keys, values)
    both = torch.cat([exact, nystrom_attention(q, k, v, landmarks)], dim=2)
    return both.index_select(2, torch.arange(size) + EXACT_UP_TO * (size > EXACT_UP_TO).long())


def _inverse_between(q_means: Tensor, k_means: Tensor) -> Tensor:
    """The pseudo-inverse of the landmarks' attention, by six steps of Razavi et al. 2014."""
    a = (q_means @ k_means.mT / q_means.shape[-1] ** 0.5).softmax(-1)
    z, eye = a.mT / a.sum(-2).max(), torch.eye(a.shape[-1], device=a.device, dtype=a.dtype)
    for _ in range(6):
        az = a @ z
        z = z @ (13 * eye - az @ (15 * eye - az @ (7 * eye - az))) / 4
    return z


class TransformerBlock(nn.Module):
    """x + attention(LN(x)), and then x + MLP(LN(x))."""

    def __init__(self, width: int, attention: SelfAttention) -> None:
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(width), attention
        self.mlp = MLP(width, 4 * width)

    def forward(self, rows: Tensor, layout: BagLayout) -> Tensor:
        rows = rows + self.attention(self.norm(rows), layout)
        return rows + self.mlp(rows)


class TransformerPooling(PackedPooling):
    """Transformer blocks and a layer norm, followed by another pooling layer."""

    def __init__(self, width: int, blocks: list[TransformerBlock], pooling: PackedPooling) -> None:
        super().__init__()
        self.blocks, self.norm, self.pooling = nn.ModuleList(blocks), nn.LayerNorm(width), pooling

    def pool(self, rows: Tensor, layout: BagLayout) -> Pooled:
        for block in self.blocks:
            rows = block(rows, layout)
        return self.pooling.pool(self.norm(rows), layout)


class TransMILPooling(PackedPooling):
    """A class token after self-attention, PPEG and self-attention again (Shao et al. 2021).

    A bag is filled up to a square with its own first instances. The attention that it reports is
    the class token's in the second layer.
    """

    def __init__(self, width: int, heads: int = 4, landmarks: int = 64) -> None:
        super().__init__()
        self.token = nn.Parameter(torch.randn(1, width))
        self.first, self.second = (SelfAttention(width, heads, landmarks) for _ in range(2))
        self.first_norm, self.second_norm, self.norm = (nn.LayerNorm(width) for _ in range(3))
        self.position = PyramidPositionEncoding(width)

    def pool(self, rows: Tensor, layout: BagLayout) -> Pooled:
        sizes = layout.sizes[:, None]
        sides = sizes.float().sqrt().ceil().long()
        widest: Any = sides[0, 0] if layout.is_traced else math.isqrt(layout.longest - 1) + 1
        # Each bag's square lies in the corner of a grid that fits the largest, after the token.
        cells = torch.arange(widest * widest, device=rows.device)
        down, across = cells // widest, cells % widest
        sources = pad(1 + sizes.cumsum(0) - sizes + (down * sides + across) % sizes, (1, 0))
        tokens = BagLayout(layout.count, 1 + widest * widest, rows.device)
        if layout.mask is not None:
            tokens = BagLayout.of_mask(pad((down < sides) & (across < sides), (1, 0), value=True))

        x = torch.cat([self.token, rows]).index_select(0, tokens.rows(sources))
        x = tokens.padded(x + self.first(self.first_norm(x), tokens))
        token, grid = x[:, :1], x[:, 1:]
        grid = self.position(grid.unflatten(1, (widest, widest))).flatten(1, 2)
        x = self.second_norm(torch.cat([token, grid], dim=1))
        attended, logits = self.second.of_first(x, tokens)

        instances = torch.arange(layout.longest, device=rows.device).minimum(sizes - 1)
        places = 1 + instances // sides * widest + instances % sides
        logits = layout.masked(logits.gather(2, places[:, None].expand(-1, self.second.heads, -1)))
        return Pooled(self.norm(token[:, 0] + attended), logits)


class PyramidPositionEncoding(nn.Module):
    """PPEG: a `(bags, rows, columns, width)` grid plus its depthwise convolutions of 7, 5 and 3.

    They are linear, so their kernels are added up and applied once.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.convolutions = nn.ModuleList(
            nn.Conv2d(width, width, size, groups=width) for size in (7, 5, 3)
        )

    def forward(self, grid: Tensor) -> Tensor:
        kernels, biases = zip(*(layer.parameters() for layer in self.convolutions), strict=True)
        alike = torch.stack([pad(each, [margin] * 4) for margin, each in enumerate(kernels)])
        kernel, bias = alike.sum(0).view(self.width, 1, 7, 7), torch.stack(biases).sum(0)
        convolved = conv2d(grid.permute(0, 3, 1, 2), kernel, bias, padding=3, groups=self.width)
        return grid + convolved.permute(0, 2, 3, 1)
