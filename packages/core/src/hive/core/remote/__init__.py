"""Runs commands, copies files and opens tunnels, alike on this machine and over SSH."""
