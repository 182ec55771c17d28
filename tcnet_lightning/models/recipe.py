"""How a model is trained. Each family has its own recipe, which a config's `training` section overrides."""

from dataclasses import dataclass, field

from tcnet_lightning.core.errors import ChoiceError


@dataclass(frozen=True)
class Recipe:
    """How a model is trained.

    Args:
        batch_size: Situations in each step, over all ranks together.
        max_epochs: The most passes over the training rows.
        learning_rate: Adam's rate at the start.
        decay: What the rate is multiplied by, every `decay_epochs` epochs.
        decay_epochs: Epochs between those cuts in the rate.
        weight_decay: Decoupled weight decay, as in AdamW.
        patience: Stop after this many validations, one an epoch by default, without a better score. 0 never stops.
        averaging: Validate and keep a moving average of the weights over about this many epochs. 0 turns it off.
        thresholds: For `multi`: the thresholds to choose from on validation rows. Empty searches all of them.
    """

    batch_size: int = 256
    max_epochs: int = 100
    learning_rate: float = 1e-3
    decay: float = 1.0
    decay_epochs: int = 10
    weight_decay: float = 0.0
    patience: int = 10
    averaging: float = 0.0
    thresholds: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            positive = name in ("batch_size", "max_epochs", "learning_rate", "decay", "decay_epochs")
            if isinstance(value, int | float) and not (value > 0 if positive else value >= 0):
                raise ChoiceError(f"`{name}` must be {'above 0' if positive else '0 or more'}, not {value}.")
        if not all(0 <= threshold < 1 for threshold in self.thresholds):
            raise ChoiceError(f"`thresholds` must be at least 0 and below 1, not {self.thresholds}.")
