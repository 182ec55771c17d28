from pathlib import Path
from typing import ClassVar

from lightning.pytorch.loggers import Logger
from PIL import Image

RECORDER = {"class_path": "tests.callbacks.recording.Recorder"}


class Recorder(Logger):
    """Keeps what the latest run logged."""

    name = version = "recorder"
    images: ClassVar[list] = []
    tables: ClassVar[dict] = {}

    def __init__(self):
        super().__init__()
        self.images.clear()
        self.tables.clear()

    def log_hyperparams(self, *_, **__):
        pass

    log_metrics = log_hyperparams

    def log_image(self, key, images):
        for path in images:
            Image.open(path).verify()
            self.images.append((key, Path(path).name))

    def log_table(self, key, columns, data):
        self.tables[key] = data
