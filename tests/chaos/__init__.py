"""A seeded workload under injected faults, judged from outside. docs/reliability.md has the method."""
