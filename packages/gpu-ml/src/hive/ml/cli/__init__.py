"""`hive ml`. The heavy libraries are imported only once the arguments have been read."""

from hive.core.cli import new_app
from hive.ml.cli.apply import predict, transform
from hive.ml.cli.fit import fit
from hive.ml.cli.neighbors import neighbors

app = new_app(
    "Fit and apply models on Parquet, CSV and .npy files, here or on your nodes.\n\n"
    "Example: hive ml fit kmeans data.parquet --set n_clusters=8 -o model.npz --on booking:12"
)
for command in (fit, predict, transform, neighbors):
    app.command()(command)
