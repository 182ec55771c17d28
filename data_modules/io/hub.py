"""Data sets on the Hugging Face Hub. Only a source that starts with hf:// comes here."""

import re
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from tcnet_lightning.core.errors import ChoiceError, first_line
from tcnet_lightning.data_modules.io.frames import as_polars

PREFIX = "hf://"
REVISION = r"refs/(?:pr|convert)/[^/]+|[^/]+"
ADDRESS = re.compile(rf"hf://(?:datasets/)?([^/@]+/[^/@]+)(?:@({REVISION}))?(?:/(.+))?")
FILE = re.compile(r"(?i)/|\.(csv|tsv|tab|txt|dat|gz|bz2|zip|parquet|feather|arrow|xls.?|ods|dta|sav|jsonl?)$")


def fetch(address: str) -> Path | pl.DataFrame:
    """One file of a data set, or all its splits as one frame, with their names in a column `split`."""
    from datasets import load_dataset
    from huggingface_hub import hf_hub_download

    if not (found := ADDRESS.fullmatch(address)):
        raise ChoiceError(f"{address} must look like hf://OWNER/NAME, which @REVISION and /SUBSET or /FILE may follow.")
    repo, revision, part = found[1], found[2] and unquote(found[2]), found[3]
    try:
        if part and FILE.search(part):
            return Path(hf_hub_download(repo, part, repo_type="dataset", revision=revision))
        splits = load_dataset(repo, part, revision=revision)
    except Exception as error:  # these libraries raise many kinds, with no base in common
        raise ChoiceError(f"{address} cannot be fetched: {first_line(error)}") from error
    frames = {str(name): as_polars(split) for name, split in splits.items()}
    return pl.concat(
        frame if "split" in frame.columns else frame.with_columns(split=pl.lit(name)) for name, frame in frames.items()
    )
