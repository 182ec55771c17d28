"""Figures as PNG files, drawn without a screen and without touching the user's matplotlib settings."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tcnet_lightning.core.files import atomic

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#1f6fb4", "#e07b1a", "#8a8a8a"
LONGEST_LABEL = 24
STYLE: Any = {
    "text.parse_math": False,  # users' ids may hold dollar signs
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@contextmanager
def figure(path: Path, width: float, height: float, layout: Any = "constrained") -> Iterator["Figure"]:
    """Yield a figure of that size in inches, and save it once the block has ended well."""
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield (drawn := Figure((width, height), layout=layout))
        with atomic(path) as scratch:
            drawn.savefig(scratch, format="png", dpi=150)


def label(text: str) -> str:
    """A user's id or name, short enough for a figure."""
    text = " ".join(text.split())
    return text if len(text) <= LONGEST_LABEL else f"{text[:11]}…{text[12 - LONGEST_LABEL :]}"


def log_figures(loggers: Iterable[Any], key: str, paths: list[Path]) -> None:
    """Send saved figures to those of a Trainer's loggers that take images."""
    for logger in loggers:
        if hasattr(logger, "log_image"):
            logger.log_image(key, [str(path) for path in paths])
