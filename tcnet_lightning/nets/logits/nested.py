"""The nested logit: items in one nest are closer substitutes, the more so the further its λ lies below 1."""

from collections import Counter

import torch
from torch import Tensor, nn

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.nets.logits.entries import item_codes
from tcnet_lightning.nets.logits.interactions import ItemLists
from tcnet_lightning.nets.mnl import LogitNetwork, MNLNetwork

ABSENT = -1e30  # finite, so that a nest with nothing on offer has a gradient of 0 and not NaN


class NestedLogitNetwork(LogitNetwork):
    """The coefficients are those of `linear`, then log λ for each nest of two or more items, or one for all."""

    members: Tensor  # [items, nests] bool

    def __init__(self, linear: MNLNetwork, nests: ItemLists, shared_scale: bool) -> None:
        super().__init__()
        self.linear, items = linear, linear.schema.items
        codes = {name: item_codes(linear.schema, members, f"nests.{name}") for name, members in nests.items()}
        for code, count in Counter(code for members in codes.values() for code in members).items():
            if count > 1:
                names = " and ".join(repr(name) for name, members in codes.items() if code in members)
                raise ChoiceError(f"`nests` lists the item {items.levels[code]!r} more than once, in {names}.")
        codes = {name: members for name, members in codes.items() if len(members) > 1}
        if not codes:
            raise ChoiceError("`nests` needs a nest of two or more items, such as {existing: [train, car]}.")
        if max(map(len, codes.values())) == sum(count > 0 for count in items.counts):
            raise ChoiceError("One nest holds every item, so its λ cannot be told from the scale of utility.")
        self.names = ["lambda"] if shared_scale else [f"lambda: {name}" for name in codes]
        members = [torch.isin(torch.arange(len(items)), torch.tensor(each)) for each in codes.values()]
        self.register_buffer("members", torch.stack(members, 1), persistent=False)
        self.sizes = [len(linear.coefficients), len(self.names)]
        self.coefficients = nn.Parameter(torch.zeros(sum(self.sizes)))

    def utilities(self, batch: Batch, coefficients: Tensor) -> Tensor:
        """V / λ + (λ − 1) I for an item in a nest whose inclusive value is I, and V for one that stands alone."""
        linear, log_lambdas = coefficients.split(self.sizes, -1)
        alone, lambdas = self.linear.utilities(batch, linear), log_lambdas.exp()[..., None, :]
        members = self.members[batch.item] & batch.candidates[..., None]
        best = torch.where(members, alone[..., None], ABSENT).amax(1, keepdim=True).detach()
        scaled = torch.where(members, alone[..., None] - best, 0.0) / lambdas  # so that a small λ costs no digits
        inclusive = torch.where(members, scaled, ABSENT).logsumexp(1, keepdim=True)
        nested = torch.where(members, best + scaled + (lambdas - 1) * inclusive, 0.0).sum(2)
        return torch.where(members.any(2), nested, alone)
