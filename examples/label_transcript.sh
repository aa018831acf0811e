#!/bin/sh
# A transcript that says who speaks each line, from a video and any recogniser's SRT, VTT or JSON.
#
#   examples/label_transcript.sh interview.mp4 interview.srt OUT [--rename person_1=Ada ...]
#
# Run it once, see who is who on the page in OUT, and run it again with their names.
set -eu
video=$1 transcript=$2 out=$3
shift 3

asdtool annotate -o "$out" -f json -- "$video"
name=$(basename -- "$video")
# If another file has the same stem, such as interview.mov, the result keeps the video's extension.
result=$out/$name.asd.json
[ -e "$result" ] || result=$out/${name%.*}.asd.json
asdtool export "$result" --transcript "$transcript" -f html "$@"
