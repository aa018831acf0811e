"""The two phases of an analysis, streaming feature extraction and fusion, and their `Annotator`."""
