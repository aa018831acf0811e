"""Readers of the face boxes and speaking labels of public datasets."""
