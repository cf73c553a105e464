"""The arithmetic on one block of rows, with a module for each kind of device."""
