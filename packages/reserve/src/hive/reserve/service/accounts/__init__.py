"""Who is asking: passwords, tokens, and the ways of getting an account."""
