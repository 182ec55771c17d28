"""Where the public names live. Nothing is imported until it is used, so that `--help` is instant."""

from importlib import import_module
from typing import Any, NamedTuple

from tcnet_lightning.core.errors import ChoiceError, nearest


class Command(NamedTuple):
    module: str  # holds a function of the command's name
    summary: str


COMMANDS = {
    "fit": Command("training.fitting", "Train a model, and score it on validation and test rows."),
    "validate": Command("inference.scoring", "Score a trained model on its validation rows."),
    "test": Command("inference.scoring", "Score a trained model on its test rows."),
    "predict": Command("inference.prediction", "Give the probability of each row of a table."),
    "export": Command("inference.exporting", "Write a trained model as one ONNX file."),
    "check": Command("training.checking", "Check the data without training. `tcnet check TABLE` proposes a config."),
    "sweep": Command("sweeps.running", "Run data × models × grid × seeds, here or as a SLURM array."),
    "report": Command("sweeps.reporting", "Make the leaderboard of a sweep."),
    "compare": Command("sweeps.comparing", "Compare the test scores of runs, with paired intervals."),
    "explain": Command("analyses.explaining", "Draw attention maps, item latents and calibration."),
    "paper": Command("appendix.running", "Run one of the paper's analyses."),
    "whatif": Command("decisions.scenarios", "Give shares and revenue before and after a change."),
    "elasticity": Command("decisions.elasticities", "Give the response of shares to a numeric feature."),
    "wtp": Command("decisions.willingness", "Give the willingness to pay for a feature."),
    "curve": Command("decisions.curves", "Give shares and revenue along a range of a feature."),
    "optimize": Command("decisions.assortments", "Find the assortment and prices with the highest revenue."),
    "demo": Command("training.demonstration", "Train on simulated hotel searches, and compare with the truth."),
}

CLASSES = {
    "ChoiceModel": "models.base",
    "TCNet": "models.tcnet",
    "MNL": "models.mnl",
    "DeepMNL": "models.deep_mnl",
    "AssortNet": "models.assortnet",
    "SDANet": "models.sdanet",
    "FATENet": "models.fatenet",
    "MixedMNL": "models.mixed_mnl",
    "DLCL": "models.dlcl",
    "ChoiceData": "data_modules.base",
    "LongTable": "data_modules.long",
    "WideTable": "data_modules.wide",
    "BasketTable": "data_modules.basket",
    "Car": "data_modules.public.car",
    "Sushi": "data_modules.public.sushi",
    "SFWork": "data_modules.public.san_francisco",
    "SFShop": "data_modules.public.san_francisco",
    "Hotel": "data_modules.public.hotel",
    "Bakery": "data_modules.public.bakery",
    "ExpediaBook": "data_modules.public.expedia",
    "ExpediaClick": "data_modules.public.expedia",
    "Swissmetro": "data_modules.public.swissmetro",
    "ModeCanada": "data_modules.public.modecanada",
}
"""Models and data classes, which configs may name without their module."""

OTHERS = {
    "Batch": "core.batch",
    "ChoiceError": "core.errors",
    "ItemRows": "nets.inputs.rows",
    "Recipe": "models.recipe",
    "Schema": "core.schema",
    "complete_baskets": "inference.baskets",
    "sample_baskets": "inference.baskets",
    "load": "runtime.checkpoint",
    "simulate_hotels": "data_modules.simulator",
}

PUBLIC = {name: command.module for name, command in COMMANDS.items()} | CLASSES | OTHERS


def find(name: str) -> Any:
    return getattr(import_module(f"tcnet_lightning.{PUBLIC[name]}"), name)


def find_class(name: str) -> type:
    """One of `CLASSES`, or any other by its import path."""
    from pydoc import ErrorDuringImport, locate

    try:
        found = find(name) if name in CLASSES else locate(name)
    except ErrorDuringImport as error:
        raise ChoiceError(f"The class {name} cannot be imported: {error}") from error
    if not isinstance(found, type):
        advice = "Work in the folder of its file, or put that on PYTHONPATH."
        if "." not in name:
            advice = f"The nearest are {nearest(name, CLASSES)}."
        raise ChoiceError(f"There is no class {name!r}. {advice}")
    return found


def import_classes() -> None:
    for name in CLASSES:
        find(name)
