"""Takes notices to terminals, mail and webhooks."""
