"""Serves the ports that flows expose, each under a host name of its own."""
