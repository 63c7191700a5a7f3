"""The service: speaks to people and programs, and leaves every decision to `jobs`."""
