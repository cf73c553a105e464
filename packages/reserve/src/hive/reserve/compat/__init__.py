"""Importers for the data of other booking systems."""
