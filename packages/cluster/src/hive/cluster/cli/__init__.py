"""`hive cluster`. Each command imports the library only when it runs, which keeps help quick."""

from hive.cluster.cli import fleet, lifecycle
from hive.core.cli import new_app

app = new_app(
    "Launch machines and run commands on them.\n\n"
    "Example: hive cluster up && hive cluster run -w @sandbox -- nvidia-smi -L"
)
app.command()(lifecycle.up)
app.command()(lifecycle.ls)
app.command()(fleet.run)
app.command()(lifecycle.down)
