"""What runs on the machine of a user: the library, job submission, and the HTTP client."""
