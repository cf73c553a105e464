"""The `hive cluster` commands. Each imports the library only when it runs, so help is quick."""

from hive.cluster.cli import detached_runs, launch, lifecycle, run, ssh, transfers
from hive.core.cli import new_app

app = new_app(
    "Launch machines and run commands on them.\n\n"
    "Example: hive cluster up && hive cluster run -w @sandbox -- nvidia-smi -L"
)
app.command()(launch.init)
app.command(context_settings={"ignore_unknown_options": True})(launch.up)
app.command()(lifecycle.ls)
app.command()(run.run)
app.command()(ssh.ssh)
app.command()(transfers.put)
app.command()(transfers.get)
app.command()(detached_runs.runs)
app.command()(detached_runs.logs)
app.command()(detached_runs.attach)
app.command()(detached_runs.kill)
app.command()(run.hostfile)
app.command()(lifecycle.stop)
app.command()(lifecycle.start)
app.command()(lifecycle.extend)
app.command()(lifecycle.down)
