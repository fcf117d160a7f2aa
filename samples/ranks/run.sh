#!/usr/bin/env bash
# Builds the sample, and classifies the digits sample's images on four simulated devices.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
./dev build ranks backplane_plugins
BACKPLANE_OPTIONS=sim.devices=4 samples/ranks/mpirun.sh 4 \
  build/release/bin/ranks sim samples/digits/digits.onnx samples/ranks/batch.npy build/shards
