"""The capacity routes of Nosana's host manager. A market is a queue, and a node is a host."""

BASE = "api/fleet/v1/"
