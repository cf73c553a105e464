"""Captures traces from running jobs, through profiler servers, the injected hook or py-spy."""
