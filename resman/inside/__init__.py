"""Sessions inside jobs: over a WebSocket, and over SSH."""
