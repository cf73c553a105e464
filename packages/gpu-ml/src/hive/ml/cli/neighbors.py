"""The `hive ml neighbors` command."""

from pathlib import Path
from typing import Annotated

import typer

from hive.core import plural
from hive.core.cli import Json, spread_flags
from hive.ml.cli import options as flag
from hive.ml.cli.estimators import new_model
from hive.ml.cli.fit import fit_dataset
from hive.ml.cli.predict_transform import load_for_command
from hive.ml.cli.session import ReadOptions, Session, WorkerOptions


@spread_flags
def neighbors(
    index: Annotated[
        str, typer.Argument(metavar="INDEX", help="The data or .npz model to search in.")
    ],
    queries: Annotated[
        list[str], typer.Argument(metavar="QUERIES...", help="The rows to find neighbours of.")
    ],
    output: flag.Output,
    k: Annotated[
        int | None,
        typer.Option(
            "-k",
            metavar="COUNT",
            min=1,
            help="Neighbours per query. The default is 5, or the model's own.",
        ),
    ] = None,
    settings: flag.Settings = None,
    *,
    read_options: ReadOptions,
    worker_options: WorkerOptions,
    as_json: Json = False,
) -> None:
    """Find the exact nearest neighbours of each query row, and write them to a file.

    Example: hive ml neighbors docs/ new.parquet -k 10 --set metric=cosine --keep id -o near.csv
    """
    flag.check_table_output(output, has_ids=bool(read_options.keep))

    from hive.ml.cli import results
    from hive.ml.io.columns.selection import ColumnRequest
    from hive.ml.io.model_file import SavedModel

    request = read_options.column_request()
    with Session(worker_options, read_options, output) as session:
        if _is_model_file(Path(index)):
            saved, searched = load_for_command(Path(index), "kneighbors", settings, output), None
        else:
            model = new_model("nearest-neighbors", settings)
            searched = session.read([index], request, read_options.missing_strategy)
            with session.step(f"Loading {index}"):
                fit_dataset(model, searched)
            saved = SavedModel(model, fill=searched.fill)
            request = (
                ColumnRequest(keep=read_options.keep or ()) if searched.columns.named else request
            )
        table = results.read_for_model(
            saved, session, queries, request, read_options.missing_strategy
        )
        k = k or saved.model.n_neighbors
        matches = saved.model.kneighbors(table.X, k)
        names, guarded = results.write_neighbors(
            output, table, searched, saved.dropped_rows, *matches
        )
    rows = saved.model.n_samples_fit_
    fields = {
        **results.report_fields(table, queries, names, guarded),
        "k": k,
        "searched_rows": rows,
    }
    summary = f"Found the nearest {k:,} of {plural(rows, 'row')} for {plural(table.rows, 'row')}."
    session.report(fields, [summary], as_json=as_json)


def _is_model_file(path: Path) -> bool:
    if not path.is_file():
        return path.suffix == ".npz"
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04" and path.suffix != ".xlsx"
