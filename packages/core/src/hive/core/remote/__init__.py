"""Run, stream, copy and tunnel: the same on this machine and over SSH."""
