"""The import of a TensorHive installation."""
