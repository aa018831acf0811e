"""The release version and the analysis version."""

VERSION = "0.3.0"

# Increment it when a change improves results: `annotate` then analyses stored videos again.
ANALYSIS_VERSION = 4
