"""Data sets on the Hugging Face Hub. Only a source that starts with hf:// comes here."""

import re
from pathlib import Path

import polars as pl

from tcnet_lightning.core.errors import ChoiceError

PREFIX = "hf://"
ADDRESS = re.compile(r"hf://(?:datasets/)?(?P<repo>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?(?:/(?P<part>.+))?")


def fetch(address: str) -> Path | pl.DataFrame:
    """One file of a data set, or all its splits as one frame, with their names in a column `split`."""
    from datasets import load_dataset
    from huggingface_hub import hf_hub_download

    if not (found := ADDRESS.fullmatch(address)):
        raise ChoiceError(f"{address} must look like hf://OWNER/NAME, which @REVISION and /SUBSET or /FILE may follow.")
    repo, revision, part = found.groups()
    try:
        if part and Path(part).suffix:
            return Path(hf_hub_download(repo, part, repo_type="dataset", revision=revision))
        splits = load_dataset(repo, part, revision=revision)
    except Exception as error:  # these libraries raise many kinds, with no base in common
        raise ChoiceError(f"{address} cannot be fetched: {str(error).strip().partition(chr(10))[0]}") from error
    frames = {str(name): pl.DataFrame(split.with_format("arrow")[:]) for name, split in splits.items()}
    return pl.concat(
        frame if "split" in frame.columns else frame.with_columns(split=pl.lit(name)) for name, frame in frames.items()
    )
