#!/usr/bin/env bash
# Puts JupyterLab in FOLDER/bin, in an environment of its own.
set -euo pipefail
folder=${1:?usage: install.sh FOLDER}
rm -rf "$folder"
python3 -m venv "$folder"
"$folder/bin/pip" install --quiet --no-compile jupyterlab==4.7.0
