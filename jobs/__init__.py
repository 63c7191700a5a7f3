"""The domain: data and decisions. It knows no HTTP."""
