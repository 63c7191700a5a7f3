"""The real settings, with addresses that conftest.py replaces once it has started the servers."""

import os
import secrets

os.environ["RESMAN_SECRET_KEY"] = secrets.token_urlsafe(50)
os.environ["RESMAN_DATABASE_URL"] = "postgresql:///resman?host=/nonexistent"
os.environ["RESMAN_REDIS_URL"] = "unix:///nonexistent"
os.environ["RESMAN_HTTPS"] = "0"
os.environ["RESMAN_ALLOW_PROCESS_PLUGIN"] = "1"
# Port 0 is refused before anything is sent, so no test reaches the real hubs.
os.environ.update(
    dict.fromkeys(("RESMAN_S3_URL", "RESMAN_HUGGING_FACE_URL", "RESMAN_OLLAMA_URL"), "http://127.0.0.1:0")
)

from resman.settings import *  # noqa: F403

ALLOWED_HOSTS = ["testserver", "localhost", "127.0.0.1"]
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
RESMAN_FAILED_TOKENS_PER_MINUTE = RESMAN_FAILED_LOGINS = 0  # all tests share one address
