"""Hosts: what is known of them, what jobs require of them, and who holds them."""
