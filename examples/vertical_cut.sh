#!/bin/sh
# A 9:16 cut that follows whoever is speaking, for each video or directory.
#
#   examples/vertical_cut.sh OUT debate.mp4 [MORE...]
#
# It is 1080×1920. For a quick draft, set HEIGHT=640.
set -eu
out=$1
shift

asdtool annotate -o "$out" -f json -- "$@"
asdtool clips "$out" --reframe 9:16 --size "${HEIGHT:-1920}"
