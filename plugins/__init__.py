"""Container runtimes. `plugins.base` is the contract that each of them implements."""
