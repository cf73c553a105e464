"""The importer for a TensorHive installation."""
