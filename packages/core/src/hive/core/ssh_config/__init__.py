"""Evaluates `~/.ssh/config` by OpenSSH's rules. A differential test compares it with `ssh -G`.

hive calls `ssh -G` only to learn the rules on which releases differ. A call for each host would
cost 6 ms of CPU, and add more than a third to a fan-out. Its output also leaves the tokens of
`IdentityFile` and `ProxyCommand` unexpanded and does not quote paths, and a machine that runs hive
need not have `ssh` at all.
"""
