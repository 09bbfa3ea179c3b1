"""The groups of settings that neural models take. Each model lists the groups that it uses."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from bagwise.models.settings import Count, Fraction, NonNegative, Positive, Settings
from bagwise.nn import pooling
from bagwise.tasks.ct import Windows
from bagwise.training.devices import Device


class TrainingSettings(Settings):
    """What every trained network takes.

    Args:
        epochs: The most epochs to train for. Unset, each model has its own default.
        learning_rate: Unset, it suits the encoder.
        weight_decay: Decoupled, on matrices and kernels.
        validation_fraction: The share of the patients that each network holds out, for stopping
            and calibration.
        image_size, windows: Settings of the task, for images.
        init: A model file (or "starter") whose weights and preprocessing training starts from.
        device: "auto" takes a GPU when there is one.
        precision: Of the convolutions in prediction. "bfloat16" is nearly twice as fast on
            hardware that has it, and moves probabilities by a few thousandths. Other hardware
            keeps to float32. "auto" takes it only for the paper's CNN at 512 px on a CPU.
    """

    # The settings of a class that a warm start does not take over from its initial model.
    not_inherited: ClassVar[set[str]] = {
        *("task", "task_settings", "pos_label", "target_sensitivity", "random_state"),
        *("epochs", "learning_rate", "weight_decay", "validation_fraction"),
        *("image_size", "windows", "init", "device", "precision"),
    }

    epochs: Count | None = None
    learning_rate: Positive | None = None
    weight_decay: NonNegative = 0.01
    validation_fraction: Annotated[Fraction, Field(le=0.5)] = 0.25
    image_size: Count | None = None
    windows: Windows | None = None
    init: str | None = None
    device: Device = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"

    def architecture(self) -> dict[str, Any]:
        left_out = {n for base in type(self).__mro__ for n in vars(base).get("not_inherited", ())}
        settings: Any = self
        return {
            name: value for name, value in settings.get_params().items() if name not in left_out
        }


class WholeBagSettings(Settings):
    """The encoder, and training on whole bags with early stopping.

    Args:
        encoder: For images: "paper", "small", "texture" (fixed, for H&E tiles), "density" (3-D)
            or "timm/NAME". Unset, CT slices get "paper", patches "density" and tiles "small".
        encoder_weights: A local file of weights for a timm encoder.
        fine_tune: Train a timm encoder too. Otherwise its features are computed once and cached.
        width: The hidden layer for features; 0 for none.
        dropout: The share of units dropped in training, in that layer and in the paper's CNN.
        batch_size: Bags per step. Unset, 4 of images or 16 of features.
        patience: Epochs without a better validation score before training stops.
        stop_on: That score: the validation "loss", or its "auc" as in the paper.
        min_epochs: No earlier epoch's weights are kept. Unset, 20 for a small cohort of feature
            bags, and else 1.
        max_instances: Train on a random sample of this many instances per bag.
        augment: Apply the task's random flips and jitter. Unset, all but the paper's CNN do.
    """

    not_inherited: ClassVar[set[str]] = {"encoder_weights", "patience", "min_epochs", "batch_size"}

    encoder: Annotated[str, Field(pattern=r"^(paper|small|texture|density|timm/.+)$")] | None = None
    encoder_weights: str | None = None
    fine_tune: bool = False
    width: Annotated[int, Field(ge=0)] = 128
    dropout: Fraction = 0.3
    batch_size: Count | None = None
    patience: Count = 8
    stop_on: Literal["loss", "auc"] = "loss"
    min_epochs: Count | None = None
    max_instances: Count | None = None
    augment: bool | None = None


class AttentionSettings(Settings):
    """Pooling by learned attention.

    Args:
        attention_units: The width of the attention network's hidden layer.
        gated: Multiply that layer by a sigmoid gate.
    """

    attention_units: Count = 50
    gated: bool = False

    def _attention(self, width: int, branches: int = 1) -> pooling.AttentionPooling:
        kind = pooling.GatedAttentionPooling if self.gated else pooling.AttentionPooling
        return kind(width, self.attention_units, branches)


class KLSettings(Settings):
    """The loss of a network with a GP.

    Args:
        alpha: Train on (1 − α)·CE + α·KL as Pérez-Cano et al. do, instead of on the ELBO.
    """

    not_inherited: ClassVar[set[str]] = {"alpha"}

    alpha: Fraction | None = None

    def _kl_weight(self) -> float | None:
        return self.alpha
