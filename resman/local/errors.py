class LocalError(Exception):
    """Something could not be started. The message is for the person at the terminal."""
