"""`hive cluster`. Each command imports the library only when it runs, which keeps help quick."""

from hive.cluster.cli import files, fleet, lifecycle, login, runs
from hive.core.cli import new_app

app = new_app(
    "Launch machines and run commands on them.\n\n"
    "Example: hive cluster up && hive cluster run -w @sandbox -- nvidia-smi -L"
)
app.command()(lifecycle.up)
app.command()(lifecycle.ls)
app.command()(fleet.run)
app.command()(login.ssh)
app.command()(files.put)
app.command()(files.get)
app.command()(runs.runs)
app.command()(runs.logs)
app.command()(runs.kill)
app.command()(fleet.hostfile)
app.command()(lifecycle.down)
