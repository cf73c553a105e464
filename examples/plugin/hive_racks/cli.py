"""The `hive racks` command."""

from hive.core import fold_names, select
from hive.core.cli import Json, new_app, print_json, print_table
from hive_racks.layout import racks

app = new_app("")


@app.command()
def show(as_json: Json = False) -> None:
    """Show which nodes are in each rack.

    Example: hive config set racks.nodes.east 'gpu[01-04]' && hive racks
    """
    names = {rack: [target.node.name for target in select(f"rack:{rack}")] for rack in racks()}
    if as_json:
        print_json(names)
    else:
        print_table(("RACK", "NODES"), ((rack, fold_names(nodes)) for rack, nodes in names.items()))
