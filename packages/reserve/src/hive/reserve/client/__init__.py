"""The code that runs on a user's machine: the library, job submission and the HTTP client."""
