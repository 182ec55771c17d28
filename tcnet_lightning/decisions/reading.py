"""The table of a decision, and the models that cannot answer a question about small changes."""

from collections.abc import Sequence

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.io.sources import Source
from tcnet_lightning.data_modules.validation.table import Table
from tcnet_lightning.inference.prediction import read_input
from tcnet_lightning.runtime.checkpoint import Trained


def read_offers(
    trained: Trained, source: Source, columns: Sequence[str], weight: str | None, taken: str | None, all_rows: bool
) -> Table:
    """Read the table of a decision, with the given columns beside the features."""
    table = read_input(trained, source, taken, extra=columns, weight=weight or True, trim=not all_rows)
    if not table.weight.sum():
        raise ChoiceError(f"{table.name}: column {table.roles.weight!r} is 0 in every situation.")
    if not len(table.item):
        raise ChoiceError(f"{table.name} has no available item.")
    return table


def refuse_sampled(trained: Trained, answer: str) -> None:
    if trained.model.task.sampled:
        raise ChoiceError(
            f"The stop head's probabilities come from sampled baskets, whose noise would swamp {answer}. "
            "Use `whatif` with a large change, or a model with the threshold head."
        )
