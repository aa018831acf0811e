"""Readers and writers of file formats, with one module for each format."""
