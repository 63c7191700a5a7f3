"""The params that tell a sweep's replicas apart, and the results that any job's replicas write."""
