"""Output files on disk: their names, their manifest, backups and all-or-nothing writes."""
