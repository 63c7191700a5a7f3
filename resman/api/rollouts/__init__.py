"""The protocol of Agent Lightning's store. See docs/rollouts.md."""
