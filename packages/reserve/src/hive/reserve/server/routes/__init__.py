"""The routes of the API, with one module for each resource, and those of the web app."""
