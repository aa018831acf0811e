"""The bundled checkpoints, with their model cards and fitted parameters."""
