import torch
from torch.testing import assert_close

from tcnet_lightning.core.schema import NO_PURCHASE, UNKNOWN, CategoricalFeature
from tcnet_lightning.nets.inputs.rows import EMBEDDING_WIDTH, ONE_HOT_LEVELS, ItemRows, Levels
from tests.batches import code, make_batch, make_schema


def test_a_row_is_the_item_then_its_id_then_the_customer():
    schema = make_schema(items=3, item_numbers=1, customer_numbers=1, levels=(2,))
    rows, batch = ItemRows(schema), make_batch(schema, situations=1, width=2)
    batch.item[0, 1], batch.item_numbers[0, 1], batch.item_codes[0, 1] = 3, 0.5, 1
    batch.customer_numbers[0], batch.customer_codes[0] = -2, 2
    assert rows(batch)[0, 1].tolist() == [0.5, 1, 0, 0, 0, 1, -2, 0, 1]
    assert (rows.item_width, rows.customer_width, rows.width) == (6, 3, 9)


def test_an_unseen_level_is_the_average_of_the_trained_ones():
    levels = Levels(CategoricalFeature("colour", ("(unknown)", "red", "blue"), (0, 30, 10)))
    assert levels(torch.tensor([UNKNOWN, 2])).tolist() == [[0.75, 0.25], [0, 1]]


def test_rare_levels_in_training_get_a_column_of_their_own():
    levels = Levels(CategoricalFeature("colour", ("(unknown)", "red", "blue"), (20, 40, 20)))
    assert levels(torch.tensor([UNKNOWN, 1])).tolist() == [[1, 0.5, 0.25], [0, 1, 0]]


def test_many_levels_are_learned_and_the_unseen_one_is_their_average():
    vectors = Levels(code("shop", ONE_HOT_LEVELS))(torch.arange(ONE_HOT_LEVELS + 1))
    assert vectors.requires_grad and vectors.shape[1] == EMBEDDING_WIDTH
    assert_close(vectors[UNKNOWN], vectors[1:].mean(0))


def test_a_large_catalogue_keeps_its_ids_only_without_item_features():
    assert ItemRows(make_schema(items=500, item_numbers=2, levels=())).item_width == 2
    assert ItemRows(make_schema(items=500, item_numbers=0, levels=())).item_width == EMBEDDING_WIDTH


def test_without_ids_the_no_purchase_option_is_flagged():
    schema = make_schema(no_purchase=True)
    batch = make_batch(schema, width=12)
    assert torch.equal(ItemRows(schema, item_ids=False).items(batch)[..., -1] == 1, batch.item == NO_PURCHASE)
