"""Network architectures, inference backends, and the registry and cache of model files."""
