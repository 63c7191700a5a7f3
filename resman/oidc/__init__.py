"""Bearer tokens from an OpenID Connect issuer."""
