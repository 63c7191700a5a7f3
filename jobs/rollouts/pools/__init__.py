"""Runner pools: ordinary jobs, submitted and retired to follow the backlog of a store."""
