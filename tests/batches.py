"""Random schemas and batches, for tests of nets."""

import torch

from tcnet_lightning.core.batch import Batch
from tcnet_lightning.core.schema import CategoricalFeature, NumericFeature, Schema


def code(name, size):
    return CategoricalFeature(name, ("(unknown)", *(f"{name}{k}" for k in range(size))), (0, *[100] * size))


def make_schema(task="single", items=12, item_numbers=3, customer_numbers=2, levels=(4,), **others):
    def numbers(prefix, count):
        return tuple(NumericFeature(f"{prefix}{k}", 0.0, 1.0, (-3.0, -0.7, 0.0, 0.7, 3.0)) for k in range(count))

    return Schema(
        task=task,
        items=code("item", items),
        item_numbers=numbers("x", item_numbers),
        item_codes=tuple(code(f"kind{k}_", size) for k, size in enumerate(levels)),
        customer_numbers=numbers("z", customer_numbers),
        customer_codes=tuple(code(f"segment{k}_", size) for k, size in enumerate(levels)),
        **{"largest_set": items, "situations": 1000} | others,
    )


def make_batch(schema, situations=5, width=6, seed=0):
    """Ragged sets of distinct items, with noise in the padding. In `sequential` some items are taken."""
    generator = torch.Generator().manual_seed(seed)

    def uniform(*shape):
        return torch.rand(*shape, generator=generator)

    def codes(inputs, *shape):
        return (uniform(*shape, len(inputs)) * torch.tensor([len(code) - 1 for code in inputs])).long() + 1

    offered = torch.arange(width) <= (uniform(situations, 1) * width).long()
    chosen = torch.arange(width) == (uniform(situations, width) * offered).argmax(1, keepdim=True)
    taken = (uniform(situations, width) < 0.3) & ~chosen & (schema.task == "sequential")
    return Batch(
        item=uniform(situations, len(schema.items) - 1).argsort(1)[:, :width] + 1,
        item_numbers=torch.randn(situations, width, len(schema.item_numbers), generator=generator),
        item_codes=codes(schema.item_codes, situations, width),
        customer_numbers=torch.randn(situations, len(schema.customer_numbers), generator=generator),
        customer_codes=codes(schema.customer_codes, situations),
        offered=offered,
        candidates=offered & ~taken,
        chosen=chosen,
        weight=torch.ones(situations),
        index=torch.arange(situations),
    )
