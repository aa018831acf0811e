"""The public functions that operate on results. The CLI parses its options and calls them."""
