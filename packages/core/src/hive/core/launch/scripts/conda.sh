# Defines `conda activate`. A stock .bashrc returns before its conda block unless there is a terminal.

for hive_conda in "${CONDA_EXE:-}" "$(command -v conda)" \
    "$(sed -n "s/^__conda_setup=\"\$('\([^']*\)'.*/\1/p" ~/.bashrc 2>/dev/null | head -n 1)" \
    ~/miniconda3 ~/anaconda3 ~/miniforge3 ~/mambaforge ~/miniconda /opt/conda /opt/miniconda3 /opt/anaconda3; do
    hive_conda=${hive_conda%/*bin/conda}/etc/profile.d/conda.sh
    # shellcheck disable=SC1090
    [ -r "$hive_conda" ] && . "$hive_conda" && break
done
