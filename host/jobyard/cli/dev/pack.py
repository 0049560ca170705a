"""`jobyard pack`."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import IO, Annotated
from zipfile import is_zipfile

import typer

from jobyard.cli.output import print_table, say
from jobyard.model.errors import Conflict, Refused


def command(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="The plugin's folder.")] = Path(),
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="By default NAME-VERSION.zip, in the current folder."
        ),
    ] = None,
) -> None:
    """Zip a plugin's folder. The same files give the same bytes."""
    from jobyard.releases import pack, suggested_filename

    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "zip").open("w+b") as archive:
        packed = pack(folder, archive)
        if output is None or output.is_dir():
            output = (output or Path()) / suggested_filename(folder)
        size = _publish(archive, output)
    say(f"Wrote {output} (files: {packed.files:,}, bytes: {size:,}).")
    show_left_out(packed.left_out)


def show_left_out(left_out: list[tuple[str, str]]) -> None:
    if left_out:
        say("Left out:")
        print_table(None, left_out, indent="  ")


def _publish(archive: IO[bytes], output: Path) -> int:
    """Writes by a rename, so that a host which watches the folder never sees half a file."""
    partial = output.with_name(f".{output.name}.{os.getpid()}.part")
    try:
        if output.exists() and not (output.is_file() and (output.stat().st_size == 0 or is_zipfile(output))):
            raise Conflict(f"{output} exists, and is not a zip; choose another name with -o")
        output.parent.mkdir(parents=True, exist_ok=True)
        try:
            archive.seek(0)
            with partial.open("wb") as target:
                shutil.copyfileobj(archive, target)
            partial.replace(output)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise Refused(f"{output} cannot be written: {error.strerror}; choose another place with -o") from None
    return archive.tell()
