"""SSH into jobs: through web with a token, or through the gateway with a key."""
