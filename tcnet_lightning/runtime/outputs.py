"""The check that no output replaces a file that a run or a command reads."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.data_modules.io.outputs import TABLE_ENDINGS
from tcnet_lightning.data_modules.io.sources import Source, is_path
from tcnet_lightning.data_modules.public.base import PublicData
from tcnet_lightning.runtime.checkpoint import Trained

RUN_FILES = ("split.csv", "metrics.csv", "threshold_curve.csv", "*.ckpt", "figures/*")


def check_outputs(
    runs: Trained | Sequence[Trained],
    inputs: Sequence[Source] = (),
    *,
    table: str | Path | None = None,
    plot: str | Path | None = None,
    onnx: str | Path | None = None,
) -> None:
    """Refuse an output that has the wrong ending or would replace a file in use. Call this before any work.

    Args:
        runs: The loaded models, whose checkpoints, run folders and training data are protected.
        inputs: Whatever else the command reads. Data frames and None are ignored.
        table: A .csv or .parquet file to be written.
        plot: A .png file to be written.
        onnx: An .onnx file to be written.
    """
    for output, endings in (table, TABLE_ENDINGS), (plot, (".png",)), (onnx, (".onnx",)):
        if output is None:
            continue
        target = Path(output).expanduser()
        if target.suffix.lower() not in endings:
            raise ChoiceError(f"The output {output} must end in {' or '.join(endings)}.")
        for source, role in _in_use([runs] if isinstance(runs, Trained) else runs, inputs):
            if is_path(source) and _changes(target, Path(source).expanduser()):
                raise ChoiceError(f"The output {output} would overwrite {source}, {role}. Give it another name.")
        if target.is_dir():
            raise ChoiceError(f"The output {output} is a folder. Give it another name.")


def _in_use(runs: Sequence[Trained], inputs: Sequence[Source]) -> Iterator[tuple[Source, str]]:
    yield from ((source, "which is the input") for source in inputs)
    for run in runs:
        yield run.path, "the model's checkpoint"
        yield from ((source, "which holds the model's data") for source in _data_files(run.data))
        if (run.path.parent / "data.json").exists():
            yield from ((path, "a file of the run") for name in RUN_FILES for path in run.path.parent.glob(name))


def _data_files(data: ChoiceData) -> Iterator[Source]:
    """Those of training, and those given in their place for prediction."""
    yield from getattr(data, "given_for_input", {}).values()
    yield from getattr(data, "replaced_sources", ())
    if not isinstance(data, PublicData) or data.data_dir:  # asking for the files of a download would fetch them
        with suppress(ChoiceError):  # they may be gone by now
            yield from data.files()


def _changes(target: Path, source: Path) -> bool:
    """Whether writing `target` changes `source`, under any link or spelling. A folder is read as its Parquet files."""
    target = target.resolve()
    if source.is_dir():
        return target.suffix.lower() == ".parquet" and any(_is_same(folder, source) for folder in target.parents)
    return _is_same(target, source)


def _is_same(first: Path, second: Path) -> bool:
    return first.exists() and second.exists() and first.samefile(second)
