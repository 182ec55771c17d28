"""The commands, and the classes that configs may name. Nothing is imported until it is used."""

from importlib import import_module
from typing import Any

from tcnet_lightning.core.errors import ChoiceError, nearest

COMMANDS = {
    "fit": "Train a model, and score it on validation and test rows.",
    "validate": "Score a trained model on its validation rows.",
    "test": "Score a trained model on its test rows.",
    "predict": "Give the probability of each row of a table.",
    "export": "Write a trained model as one ONNX file.",
    "check": "Check the data without training. `tcnet check TABLE` proposes a config.",
    "sweep": "Run data × models × grid × seeds, here or as a SLURM array.",
    "report": "Make the leaderboard of a sweep.",
    "compare": "Compare the test scores of runs, with paired intervals.",
    "explain": "Draw attention maps, item latents and calibration.",
    "paper": "Run one of the paper's analyses.",
    "whatif": "Give shares and revenue before and after a change.",
    "elasticity": "Give the response of shares to a numeric feature.",
    "wtp": "Give the willingness to pay for a feature.",
    "curve": "Give shares and revenue along a range of a feature.",
    "optimize": "Find the assortment and prices with the highest revenue.",
    "demo": "Train on simulated hotel searches, and compare with the truth.",
}
"""Each is the public function of its name."""

CLASSES = (
    *("TCNet", "PaperTCNet", "MNL", "NestedLogit", "MixedLogit", "LatentClass"),
    *("DeepMNL", "AssortNet", "SDANet", "FATENet", "MixedMNL", "DLCL"),
    *("LongTable", "WideTable", "BasketTable"),
    *("Car", "Sushi", "SFWork", "SFShop", "Hotel", "Bakery", "ExpediaBook", "ExpediaClick", "Swissmetro", "ModeCanada"),
)
"""Models and data classes, which configs and checkpoints name without their module."""


def find(name: str) -> Any:
    """A public name, as listed in `__init__.pyi`."""
    return getattr(import_module("tcnet_lightning"), name)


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
