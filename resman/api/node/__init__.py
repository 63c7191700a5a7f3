"""The Node API of the Nosana format, for flows and plain jobs."""

BASE = "api/node/v1/"
