"""Migrates format 1, of release 0.1.0.

Format 1 named classes by their modules, had one class for the paper's TCNet and the default, and did not record what
followed from the data. Those rules are repeated here as they were, and must never change.
"""

import json
from statistics import median
from typing import Any

PACKAGE = "tcnet_lightning."
DEFAULT_MODEL = "tcnet_lightning.models.format1_tcnet.Format1TCNet"


def migrate(saved: dict[str, Any]) -> dict[str, Any]:
    model = migrate_class(saved["model"])
    architecture = _architecture(model, json.loads(saved["schema"]))
    if model["class_path"] == "TCNet":
        model["class_path"] = DEFAULT_MODEL
    return {
        "format_version": 2,
        "pytorch-lightning_version": saved["pytorch-lightning_version"],
        "model": model,
        "architecture": architecture,
        "encodings": {},  # they follow from the schema, and the tests hold them to the released predictions
        "schema": saved["schema"],
        "data": migrate_class(saved["data"]) | {"digest": saved["data_digest"], "remembered": saved["remembered"]},
        "state_dict": {
            "task.threshold" if name == "head.threshold" else name: values
            for name, values in saved["state_dict"].items()
        },
        "epoch": saved["epoch"],
    }


def migrate_class(section: dict[str, Any]) -> dict[str, Any]:
    """The `model` or `data` section of a checkpoint or of a run's config."""
    name, settings = section["class_path"], dict(section.get("init_args") or {})
    if name.startswith(PACKAGE):
        name = name.rpartition(".")[2]
    if name == "TCNet" and settings.pop("plain", False):
        name = "PaperTCNet"
        settings.pop("members", None)
    return {"class_path": name, "init_args": settings}


def _architecture(model: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any] | None:
    """None for a class that resolves nothing of this, or is the user's own."""
    name, settings, counts = model["class_path"], model["init_args"], schema["items"]["counts"]
    if name not in ("TCNet", "PaperTCNet", "DeepMNL", "AssortNet", "SDANet", "FATENet", "MixedMNL", "DLCL"):
        return None
    item_ids = settings.get("item_ids")
    if item_ids is None:
        has_features = bool(schema["item_numbers"] or schema["item_codes"])
        item_ids = len(counts) <= 256 or not has_features or (name == "TCNet" and median(counts) >= 100)
    return {
        "item_ids": item_ids,
        "samples": settings.get("samples") or min(max(2048 // schema["largest_set"], 64), 256),
        "members": settings.get("members") or max(1, min(9_000_000 // (25 * max(sum(counts), 1)), 4)),
    }
