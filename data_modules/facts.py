"""What is known of the training table besides its schema."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.parsing.conventions import Conventions
from tcnet_lightning.data_modules.validation.rows import Parts


@dataclass(frozen=True)
class TableFacts:
    """What reading the training table established. It is saved with a model, and holds no customer's id or rows."""

    always_bought: bool = False  # every situation ends in a purchase
    fixed_by_item: list[str] = field(default_factory=list)  # the numeric features of which each item has one value
    parts: dict[str, Parts] = field(default_factory=dict)  # wide tables: the columns that each item had
    catalogue: dict[str, list[str | float | None]] = field(default_factory=dict)  # baskets: the items, by column
    trimmed: bool = False  # baskets: that catalogue leaves out some of the log's items
    reading: dict[str, Any] = field(default_factory=dict)  # how its columns were read, as plain values

    def refuse_other_units(self, new: Self) -> None:
        """A trained model's weights and scaling hold only in the units that it was trained on."""
        trained = Conventions.saved(self.reading).columns
        for name, now in Conventions.saved(new.reading).columns.items():
            before = trained.get(name, now)
            if before.kind == now.kind == "number" and now.unit and before.unit not in ("", now.unit):
                raise ChoiceError(f"Column {name!r} is in {now.unit!r}, but the model was trained on {before.unit!r}.")

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        format1 = {"reading": {"columns": {}, "format1": True}}  # which did not record how it read its columns
        return cls(**format1 | json.loads(text))
