#!/usr/bin/env bash
# Installs the peers under $PENREG_PEERS, in several environments, as their R and NumPy versions differ.
set -euo pipefail
: "${PENREG_PEERS:?set PENREG_PEERS to a folder outside the checkout}"
r_environment() { micromamba create -y -q -p "$PENREG_PEERS/$1" -c conda-forge r-jsonlite "${@:2}"; }
python_environment() {
    python3 -m venv "$PENREG_PEERS/$1"
    "$PENREG_PEERS/$1/bin/pip" install -q "${@:2}"
}
r_environment glmnet r-base=4.4 r-glmnet r-glasso r-elasticnet r-mass
r_environment grpreg r-base=4.3 r-grpreg r-survival
r_environment sparcl r-base=4.5 r-sparcl
r_environment mixed r-base=4.5 r-mgcv r-lme4 r-smurf r-quantreg r-conquer r-cmprsk
python_environment adelie adelie
python_environment python glmstar glum skein-glm
