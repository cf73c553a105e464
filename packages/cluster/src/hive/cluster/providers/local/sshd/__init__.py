"""A node's SSH server, which behaves as OpenSSH does for an account without root."""
