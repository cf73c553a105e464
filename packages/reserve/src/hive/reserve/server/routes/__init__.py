"""The routes of the API, a file for each family of resources."""
