"""What workers do: find engines, and start, watch, collect, stop and remove their containers."""
