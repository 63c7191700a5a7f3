"""Flows: jobs of several operations, described in the Nosana format."""
