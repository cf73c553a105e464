"""The team server: the API and the web app. Only this package imports FastAPI and uvicorn."""
