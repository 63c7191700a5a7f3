"""Each benchmark runs resman and a baseline in turns, and reports the ratio. docs/performance.md has the method."""
