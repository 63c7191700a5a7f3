"""The database backend: Django's own, but quick to recover when the server has restarted."""
