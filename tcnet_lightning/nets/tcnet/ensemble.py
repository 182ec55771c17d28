"""The default TCNet: several members that share one Transformer, blended with a logit and with trees."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tcnet_lightning.core.batch import Batch, DuplicateGroups
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.schema import Schema
from tcnet_lightning.nets.inputs.encodings import Encodings
from tcnet_lightning.nets.mnl import Design, MNLNetwork
from tcnet_lightning.nets.parts import SoftClip
from tcnet_lightning.nets.tcnet import kernels
from tcnet_lightning.nets.tcnet.layers import Linear
from tcnet_lightning.nets.tcnet.paper import ChoiceTransformer
from tcnet_lightning.nets.tcnet.trees import Trees, columns

LOGIT_SHARE = 0.5
BASKET_WIDTH = 256


class ClippedLogit(MNLNetwork):
    """A logit whose utilities hardly grow with far outliers. It is solved, never trained."""

    def __init__(self, schema: Schema, item_constants: bool) -> None:
        super().__init__(schema, item_constants)
        self.clip_items, self.clip_customers = (
            SoftClip(numbers, reach=4.0, growth=0.3) for numbers in (schema.item_numbers, schema.customer_numbers)
        )
        self.requires_grad_(False)

    def design(self, batch: Batch) -> Design:
        items, customers = self.clip_items(batch.item_numbers), self.clip_customers(batch.customer_numbers)
        return super().design(replace(batch, item_numbers=items, customer_numbers=customers))


class MemberLinear(nn.Module):
    """A linear map for each member, from the same input: [B, L, inputs] to [M, B, L, outputs]."""

    def __init__(self, members: int, inputs: int, outputs: int, std: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(members, outputs, inputs) * std)

    def forward(self, x: Tensor) -> Tensor:
        return kernels.linear(x, self.weight.flatten(0, 1)).unflatten(-1, self.weight.shape[:2]).movedim(-2, 0)


class BasketTastes(nn.Module):
    """Items already taken shift the tastes for the others: a path from taken items straight to the utilities."""

    def __init__(self, width: int, dropout: float, stop: bool) -> None:
        super().__init__()
        self.dropout = min(5 * dropout, 0.5)
        self.inner, self.output = Linear(width + 1, BASKET_WIDTH), Linear(BASKET_WIDTH, width + stop)
        nn.init.normal_(self.inner.weight, std=0.03)
        nn.init.zeros_(self.output.weight)

    def forward(self, rows: Tensor, taken: Tensor) -> Tensor:
        """[B, L], or [B, L + 1] with stop, from rows [B, L, width], or [1, L, width] where all have the same."""
        taken, rows = taken.to(rows.dtype)[:, None], rows[0] if len(rows) == 1 else rows
        hidden = F.gelu(self.inner(torch.cat([taken @ rows, taken.sum(2, keepdim=True).log1p()], -1)))
        tastes = self.output(F.dropout(hidden, self.dropout, self.training))
        tastes, stop = tastes.tensor_split([rows.shape[-1]], -1)
        return torch.cat([tastes @ rows.mT, stop], -1)[:, 0]


class TCEnsemble(nn.Module):
    """Utilities [M, B, L]. Each member has its own embedding and its own utility, and all share the layers between.

    The other arguments, and the methods, are those of `TCNetwork`.
    """

    shares: Tensor  # [3] how much each of the `parts` counts

    def __init__(
        self,
        schema: Schema,
        hidden_dim: int,
        num_heads: int,
        dropout: float = 0.1,
        item_ids: bool = True,
        candidate_flag: bool = False,
        stop: bool = False,
        members: int = 1,
    ) -> None:
        super().__init__()
        if members < 1:
            raise ChoiceError(f"`members` must be 1 or more, not {members}.")
        self.candidate_flag = candidate_flag
        self.members, self.dropout, width = members, dropout, 2 * hidden_dim
        self.encodings = inputs = Encodings(schema, item_ids, dropout)
        if not inputs.item_width:
            raise ChoiceError("All items look alike to TCNet. Give it item_features, or set item_ids to true.")
        self.body = ChoiceTransformer(width, hidden_dim, num_heads, dropout, candidate_flag, stop)
        self.body.head = Linear(hidden_dim, members)
        nn.init.zeros_(self.body.head.weight)

        std = 0.15 / math.sqrt(inputs.items.count + inputs.customers.count + 1)
        self.items = MemberLinear(members, inputs.item_width, width, std)
        nn.init.normal_(self.items.weight.data[..., : inputs.id_width], std=0.5)
        self.customers = MemberLinear(members, inputs.customer_width, width, std) if inputs.customer_width else None
        self.bias = nn.Parameter(torch.randn(members, width) * 0.1)
        self.basket = BasketTastes(inputs.plain, dropout, stop) if stop or schema.task == "sequential" else None
        self.logit = ClippedLogit(schema, item_ids) if schema.task != "multi" else None
        self.trees = Trees()
        self.register_buffer("shares", torch.tensor([1.0, LOGIT_SHARE, 0.0]))

    def forward(self, batch: Batch) -> Tensor:
        return self.decode(batch)

    def decode(self, batch: Batch, encoded: Tensor | None = None) -> Tensor:
        return weighted_sum(self.shares, self.parts(batch, encoded))

    def parts(self, batch: Batch, encoded: Tensor | None = None) -> list[Tensor]:
        """The members' own utilities [M, B, L], then those [B, L] of the logit and of the trees, where it has them."""
        parts = [self.own_utilities(batch, encoded)]
        if self.logit:
            parts.append(self.logit_utilities(batch))
        if len(self.trees):
            parts.append(self.trees(columns(self.encodings, batch)))
        return parts

    def logit_utilities(self, batch: Batch) -> Tensor:
        assert self.logit
        with _full_precision(batch):
            return self.logit(batch)

    def own_utilities(self, batch: Batch, encoded: Tensor | None = None) -> Tensor:
        plain, latents = self._run(batch, encoded)
        weight, bias = self.body.head.weight, self.body.head.bias
        with _full_precision(batch):
            utilities = (latents.to(weight.dtype).flatten(1, 2) @ weight[..., None]).view(latents.shape[:3])
            utilities = utilities + bias[:, None, None]
            return utilities + self.basket(plain, batch.offered & ~batch.candidates) if self.basket else utilities

    def latents(self, batch: Batch) -> Tensor:
        return self._run(batch)[1]

    def encode(self, batch: Batch) -> Tensor:
        rows = self._embed(batch)[1].flatten(0, 1)
        return self.body.encode(rows, *self._masks(batch)).unflatten(0, (self.members, -1))

    def attention(self, batch: Batch) -> dict[str, Tensor]:
        """Averaged over the members."""
        layers = self.body.attention(self._embed(batch)[1].flatten(0, 1), *self._masks(batch))
        return {name: weights.unflatten(0, (self.members, -1)).mean(0) for name, weights in layers.items()}

    def matrices(self) -> list[Tensor]:
        """The weights that map vectors to vectors, as opposed to tables, gains, biases and the utilities' weights."""
        layers = [each for each in self.modules() if isinstance(each, Linear | MemberLinear)]
        return [layer.weight for layer in layers if layer is not self.body.head]

    def _embed(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The items' plain columns [B, L, ·], and each member's rows [M, B, L, ·]."""
        items, customers = self.encodings(batch)
        shift = self.bias[:, None, None] + (self.customers(customers) if self.customers else 0)
        embedded = self.items(items)
        rows = F.gelu(embedded + shift.to(embedded.dtype))
        return items[..., : self.encodings.plain], kernels.dropout(rows, self.dropout) if self.training else rows

    def _masks(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return batch.offered.repeat(self.members, 1), batch.candidates.repeat(self.members, 1)

    def _run(self, batch: Batch, encoded: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The plain columns and the latents [M, B, L, hidden_dim]. To the body, members are so many more situations."""
        duplicates = batch.duplicates
        plain, rows = self._embed(batch.select(duplicates.first) if duplicates else batch)
        if duplicates:
            kinds, member = len(duplicates.first), torch.arange(self.members, device=rows.device)[:, None]
            plain = plain if kinds == 1 else plain[duplicates.unique_index]
            rows = rows.expand(-1, len(batch), -1, -1) if kinds == 1 else rows.index_select(1, duplicates.unique_index)
            duplicates = DuplicateGroups(
                (duplicates.first + member * len(batch)).flatten(), (duplicates.unique_index + member * kinds).flatten()
            )
        memory = None if encoded is None else encoded.flatten(0, 1)
        latents = self.body.latents(rows.flatten(0, 1), *self._masks(batch), duplicates, memory)
        return plain, latents.unflatten(0, (self.members, -1))


def weighted_sum(shares: Tensor, parts: list[Tensor]) -> Tensor:
    return sum((shares[k] * parts[k] for k in range(1, len(parts))), shares[0] * parts[0])


def _full_precision(batch: Batch) -> torch.autocast:
    """For utilities, which bfloat16 would round into ties."""
    return torch.autocast("cuda" if batch.item.is_cuda else "cpu", enabled=False)
