"""A whole installation on one machine, kept in one folder: what `resman up` and `resman demo` run."""
