"""Decides which files of a folder are copied: ignore files, Git's index and `--exclude`."""
