"""`hive cluster`. Each command imports the library only when it runs, which keeps help quick."""

from hive.cluster.cli import files, fleet, launch, lifecycle, login, runs
from hive.core.cli import new_app

app = new_app(
    "Launch machines and run commands on them.\n\n"
    "Example: hive cluster up && hive cluster run -w @sandbox -- nvidia-smi -L"
)
app.command()(launch.init)
app.command(context_settings={"ignore_unknown_options": True})(launch.up)
app.command()(lifecycle.ls)
app.command()(fleet.run)
app.command()(login.ssh)
app.command()(files.put)
app.command()(files.get)
app.command()(runs.runs)
app.command()(runs.logs)
app.command()(runs.attach)
app.command()(runs.kill)
app.command()(fleet.hostfile)
app.command()(lifecycle.stop)
app.command()(lifecycle.start)
app.command()(lifecycle.extend)
app.command()(lifecycle.down)
