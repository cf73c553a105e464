"""The only SSH client in hive, and the only room of core that imports asyncssh."""

import warnings

# cryptography warns, as asyncssh is imported, about DSA keys, which hive does not use.
with warnings.catch_warnings(action="ignore"):
    import asyncssh  # noqa: F401
