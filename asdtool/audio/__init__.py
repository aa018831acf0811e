"""Audio analysis: source selection, features, speech segmentation and speaker embedding."""
