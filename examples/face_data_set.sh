#!/bin/sh
# Clean talking-face clips from a directory: 1.5 to 10 s long, in sync, and with one voice only.
#
#   examples/face_data_set.sh videos OUT
#
# The clips are 224 px square, at 25 fps, with 16 kHz mono audio. OUT/index.csv lists them all.
# A file that fails does not stop the others.
set -u
videos=$1 out=$2 status=0

asdtool annotate -o "$out" -f json -- "$videos" || status=$?
asdtool clips "$out" --size 224 --fps 25 --sample-rate 16000 --min-length 1.5 --max-length 10 \
    --min-face 32 --min-score 0.8 --min-sync 0.5 --max-overlap 0 || status=$?
exit "$status"
