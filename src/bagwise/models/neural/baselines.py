"""The usual baselines for slides and scans, each as the stages that follow the encoder.

In the equations, h_i are instance i's features, a is a softmax over the instances of a bag, and
LN is layer normalisation.
"""

from typing import Annotated, Literal

from pydantic import Field
from torch import nn

from bagwise.models.neural.settings import AttentionSettings
from bagwise.models.neural.staged import StagedClassifier
from bagwise.models.settings import Count, Settings
from bagwise.nn import self_attention, supervised_pooling
from bagwise.nn.network import Stages
from bagwise.tasks.ct import Slices


class _SelfAttentionSettings(Settings):
    """Attention of the instances to one another. It is exact in bags of up to 512.

    Args:
        heads: The number of attention heads.
        landmarks: In larger bags, the rank of Nyström's approximation (Xiong et al. 2021).
    """

    heads: Annotated[int, Field(ge=1, le=64)] = 4
    landmarks: Annotated[int, Field(ge=1, le=self_attention.EXACT_UP_TO)] = 64


class Transformer(_SelfAttentionSettings, AttentionSettings, StagedClassifier):
    """Self-attention (Vaswani et al. 2017) before attention pooling (Ilse et al. 2018).

    Each block computes h ← h + softmax(QK'/√d)V and h ← h + MLP(h), from LN(h). A bag's logit is
    head(Σ a_i LN(h_i)).

    Args:
        depth: The number of blocks.
        ordered: Attend by the instances' positions too (Su et al. 2021). Unset, the slices of a CT
            scan are ordered, and tiles, patches and feature bags are not.
    """

    name = "transformer"

    depth: Annotated[int, Field(ge=1, le=24)] = 1
    ordered: bool | None = None

    def _stages(self, width: int, outputs: int) -> Stages:
        ordered = isinstance(self.task_, Slices) if self.ordered is None else self.ordered
        blocks = [
            self_attention.TransformerBlock(
                width,
                self_attention.SelfAttention(width, self.heads, self.landmarks, ordered=ordered),
            )
            for _ in range(self.depth)
        ]
        pooling = self_attention.TransformerPooling(width, blocks, self._attention(width))
        return Stages(pooling, head=nn.Linear(width, outputs))


class TransMIL(_SelfAttentionSettings, StagedClassifier):
    """TransMIL (Shao et al. 2021): a bag's logit is head(LN(MSA(PPEG(MSA([t, h])))_t)).

    t is a class token and MSA is residual self-attention. PPEG lays the instances out as a square,
    in their order, and adds three depthwise convolutions of it.
    """

    name = "transmil"

    def _stages(self, width: int, outputs: int) -> Stages:
        pooling = self_attention.TransMILPooling(width, self.heads, self.landmarks)
        return Stages(pooling, head=nn.Linear(width, outputs))


class CLAM(AttentionSettings, StagedClassifier):
    """CLAM (Lu et al. 2021): a bag's score for class c is w_c' Σ a_ci h_i, with gated attention.

    The loss is `bag_weight` · CE + (1 − `bag_weight`) · a smooth SVM loss, by which a linear
    classifier must tell a bag's k most attended instances from its k least attended.

    Args:
        branches: "single" (CLAM-SB) shares one attention among the classes, and "multiple"
            (CLAM-MB) gives each its own.
        k: The instances taken from each end, and at most half of the bag.
        bag_weight: The share of the bag's loss. 1 turns the instance loss off.
        subtyping: The classes exclude one another, so a bag's most attended instances also count
            as negative for the other classes.
    """

    name = "clam"

    gated: bool = True
    branches: Literal["single", "multiple"] = "single"
    k: Count = 8
    bag_weight: Annotated[float, Field(gt=0, le=1)] = 0.7
    subtyping: bool = False

    def _stages(self, width: int, outputs: int) -> Stages:
        single = self.branches == "single"
        pooling = supervised_pooling.CLAMPooling(
            self._attention(width, branches=1 if single else max(2, outputs)),
            width,
            outputs,
            k=self.k,
            weight=1 / self.bag_weight - 1,
            subtyping=self.subtyping,
        )
        head = nn.Linear if single else supervised_pooling.BranchHead
        return Stages(pooling, head=head(width, outputs))


class DSMIL(StagedClassifier):
    """Dual-stream MIL (Li et al. 2021): a bag's logit is (w'h_m + head(Σ a_i h_i)) / 2.

    m is the instance with the highest score w'h, and a = softmax(q_i'q_m / √d) with q = W h. The
    loss adds the cross-entropy of w'h_m alone.

    Args:
        attention_units: The length d of the queries.
    """

    name = "dsmil"

    attention_units: Count = 128

    def _stages(self, width: int, outputs: int) -> Stages:
        pooling = supervised_pooling.DualStreamPooling(width, outputs, self.attention_units)
        return Stages(pooling, head=supervised_pooling.DualStreamHead(width, outputs))


class DTFD(AttentionSettings, StagedClassifier):
    """DTFD-MIL (Zhang et al. 2022): a bag's logit is head(Σ_m b_m f_m), over pseudo-bags m.

    The first tier is attention MIL on each pseudo-bag, with the bag's label. f_m is distilled from
    it, and b is the second tier's attention. Both tiers' losses are minimised together.

    Args:
        pseudo_bags: How many a bag is dealt into.
        distill: f_m is the pseudo-bag's Σ a_i h_i ("afs"), its most positive instance ("max"), or
            that and its least positive ("maxmin").
    """

    name = "dtfd"

    gated: bool = True
    pseudo_bags: Annotated[int, Field(ge=1, le=256)] = 5
    distill: supervised_pooling.Distillation = "afs"

    def _stages(self, width: int, outputs: int) -> Stages:
        pooling = supervised_pooling.DoubleTierPooling(
            self._attention(width),
            self._attention(width),
            width,
            outputs,
            pseudo_bags=self.pseudo_bags,
            distill=self.distill,
        )
        return Stages(pooling, head=nn.Linear(width, outputs))
