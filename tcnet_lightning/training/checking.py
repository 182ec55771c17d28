"""A look at the data before any training."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tcnet_lightning.core import console
from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.data_modules.io.headers import AbsentColumns
from tcnet_lightning.data_modules.profiling.proposals.verified import propose
from tcnet_lightning.runtime.environment import quiet_libraries, restoring_seed
from tcnet_lightning.training.config import RunConfig

OPTIONAL_COLUMNS = ("available", "weight", "group", "customer", "order", "split_column", "time_column", "quantity")
LISTS_OF_COLUMNS = ("item_features", "customer_features", "categorical")


def check(data: Any = None, *, config: str | Path | Sequence[str | Path] = (), flags: Sequence[str] = ()) -> Any:
    """Print and return the data's statistics, or raise every problem at once. For a bare table, propose a config.

    Args:
        data: Such as `LongTable(frame, ...)`. Or a file or data frame that has no config yet.
        config: YAML files, as for `fit`.
        flags: Arguments as on the command line: those of `fit`, or one file.
    """
    if flags and not flags[-1].startswith("-") and list(flags[:-1]) in ([], ["--input"]):
        data, flags = flags[-1], ()
    if data is None and not (config or flags):
        raise ChoiceError("Give `--config FILE` to check its data, or a table's path for a proposed config.")
    if isinstance(data, str | Path) and Path(data).suffix in (".yaml", ".yml"):
        data, config = None, data
    if not isinstance(data, ChoiceData | dict | None):
        proposal = propose(data)
        print(proposal.text, end="")
        if proposal.problem:
            raise ChoiceError(proposal.problem)
        return proposal.text

    with quiet_libraries(), restoring_seed():
        run = RunConfig.of(config, flags, {"data": data}, "check")
    try:
        run.datamodule.prepare()
    except AbsentColumns as error:
        raise ChoiceError("\n".join([str(error), *_other_problems(run.datamodule, error.columns)])) from error
    _show(run.datamodule.summary)
    run.model.attach(run.datamodule.schema)  # a model that cannot serve this table says so
    leaks = len(run.datamodule.summary["leaks"])
    console.out.print(
        f"Leaks found: {leaks}. Scores on this data may flatter a model." if leaks else "No problems found."
    )
    return run.datamodule.summary


def _other_problems(data: ChoiceData, absent: Collection[str]) -> list[str]:
    """What else is wrong, if the data can be read without the absent columns."""
    changes: dict[str, Any] = {}
    for name, value in data.settings().items():
        if name in OPTIONAL_COLUMNS and value in absent:
            changes[name] = None
        elif name in LISTS_OF_COLUMNS and isinstance(value, list):
            changes[name] = [column for column in value if column not in absent]
    try:
        replace(data, **changes).checked()
    except ChoiceError as error:
        return [] if isinstance(error, AbsentColumns) else [str(error)]
    return []


def _show(summary: dict[str, Any]) -> None:
    features = summary["features"]
    statistics = {
        "situations": summary["situations"],
        **{f"  {split}": count for split, count in summary["splits"].items()},
        "items": summary["items"],
        "item features": sum(feature["of"] == "item" for feature in features.values()),
        "customer features": sum(feature["of"] == "customer" for feature in features.values()),
        "largest assortment": summary["largest_set"],
        "mean assortment": f"{summary['mean_set']:.2f}",
        "largest chosen subset": summary["largest_basket"],
        "mean chosen subset": f"{summary['mean_basket']:.2f}",
    }
    console.show_table("Statistics", ["", "value"], statistics.items())
    rows = [[name, role, read_as, None, None] for name, (role, read_as) in summary["columns"].items()]
    rows += [[name, f"{f['of']} feature", f["read_as"], f["values"], f["missing"]] for name, f in features.items()]
    console.show_table("Columns", ["column", "role", "read as", "values", "missing"], rows)
    for text in filter(None, [summary["directions"], *summary["notes"]]):
        console.out.print(text, soft_wrap=True)
