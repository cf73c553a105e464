"""The team server: the API and the web app. Only this room imports FastAPI and uvicorn."""
