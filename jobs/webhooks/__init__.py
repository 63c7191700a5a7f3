"""Tells other systems of changes of status, by signed requests."""
