"""The web app: one page of plain ES modules, which uses nothing but the API."""
