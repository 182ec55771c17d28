"""Predict what people choose from what they are offered."""

from typing import Any

from tcnet_lightning import catalogue


def __getattr__(name: str) -> Any:
    if name not in catalogue.PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return catalogue.find(name)


def __dir__() -> list[str]:
    return sorted(catalogue.PUBLIC)
