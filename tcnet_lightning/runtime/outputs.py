"""The check that no output replaces a file that a run or a command reads, or one of the user's in a run's folder."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tcnet_lightning.core.errors import ChoiceError
from tcnet_lightning.core.files import WRITTEN, checksum
from tcnet_lightning.data_modules.base import ChoiceData
from tcnet_lightning.data_modules.io.outputs import TABLE_ENDINGS
from tcnet_lightning.data_modules.io.sources import Source, is_path
from tcnet_lightning.data_modules.public.base import PublicData
from tcnet_lightning.runtime.checkpoint import Trained
from tcnet_lightning.runtime.run_folder import RunFolder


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
        runs: The loaded models, whose checkpoints and training data are protected.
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
        folders = map(RunFolder, (target.parent.resolve() / target.name).parents)
        if run := next((folder for folder in folders if folder.config.exists() and folder.summary.exists()), None):
            _claim(run, target)


def _claim(run: RunFolder, target: Path) -> None:
    """In a run's folder, an output replaces only an earlier output that nobody has edited since."""
    if any(_is_same(target, path) for path in run.files()):
        raise ChoiceError(f"The output {target} would overwrite a file of the run. Give it another name.")
    record = run.path / WRITTEN
    with suppress(OSError):  # writing the output reports a folder that is read-only
        record.touch()
    if not target.exists() or _is_unrecorded_result(run, target):
        return
    if not record.exists() or checksum(target) not in record.read_text():
        raise ChoiceError(
            f"The output {target} would overwrite a file in a run's folder that is no earlier result, or has been "
            "edited. Give it another name, or delete that file."
        )


def _is_unrecorded_result(run: RunFolder, target: Path) -> bool:
    """Format 1 kept no record. Its results are known by the folder of `explain`, or by the header of `predict`."""
    if b'"format_version"' in run.summary.read_bytes():
        return False
    with target.open("rb") as file:
        header = file.readline().rstrip()
    return _is_same(target.parent, run.path / "explain") or header.endswith(
        (b",probability", b",probability,predicted")
    )


def _in_use(runs: Sequence[Trained], inputs: Sequence[Source]) -> Iterator[tuple[Source, str]]:
    yield from ((source, "which is the input") for source in inputs)
    for run in runs:
        yield run.path, "the model's checkpoint"
        yield from ((source, "which holds the model's data") for source in _data_files(run.data))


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
