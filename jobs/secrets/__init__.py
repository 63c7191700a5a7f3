"""Secrets: storing them, referring to them from a job, and opening them as its containers are made."""
