"""Delivers notices to terminals, by mail and to webhooks."""
