"""The two heads for whole baskets."""

from tcnet_lightning.models.heads import Head


class ThresholdHead(Head):
    pass


class StopHead(Head):
    def __init__(self, samples: int) -> None:
        super().__init__()
