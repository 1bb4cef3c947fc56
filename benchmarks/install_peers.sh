#!/usr/bin/env bash
# Installs the peers under $PENREG_PEERS, each in its own environment: their R and NumPy versions differ.
set -euo pipefail
: "${PENREG_PEERS:?set PENREG_PEERS to a folder outside the checkout}"
create() { micromamba create -y -q -p "$PENREG_PEERS/$1" -c conda-forge r-jsonlite "${@:2}"; }
create glmnet r-base=4.4 r-glmnet r-glasso r-elasticnet r-mass
create grpreg r-base=4.3 r-grpreg r-survival
create sparcl r-base=4.5 r-sparcl
python3 -m venv "$PENREG_PEERS/adelie"
"$PENREG_PEERS/adelie/bin/pip" install -q adelie
