"""The rollout store: durable queues of rollouts for agent training, with their attempts, spans and workers."""
