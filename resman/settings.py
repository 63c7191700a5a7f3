"""Django settings. All that may differ between installations comes from the environment.

The `#:` comment above a variable declares it, and `make docs` turns those comments into docs/reference/settings.md.
"""

from pathlib import Path
from urllib.parse import urlsplit

import dj_database_url

from jobs.util.limits import MAX_CPU, MAX_MEMORY_GB, MIN_CPU
from resman import environment
from resman.postgresql.timeouts import BoundedConnection

PACKAGE_DIR = Path(__file__).resolve().parent
# The wheel carries the checkout's templates/ inside the package.
TEMPLATES_DIR = next(path for path in (PACKAGE_DIR / "templates", PACKAGE_DIR.parent / "templates") if path.is_dir())

# --- Required
#: PostgreSQL 14 or newer, as `postgresql://USER:PASSWORD@HOST/NAME`.
_database_url = environment.required("RESMAN_DATABASE_URL")
#: Redis, as a `redis://`, `rediss://` or `unix://` URL. Give each installation its own database number.
RESMAN_REDIS_URL = environment.required("RESMAN_REDIS_URL")
#: A long random string. It signs sessions, and encrypts stored credentials unless `RESMAN_ENCRYPTION_KEYS` is set.
SECRET_KEY = environment.required("RESMAN_SECRET_KEY")

# --- Addresses
#: The host names that the web process answers to.
ALLOWED_HOSTS = environment.words("RESMAN_ALLOWED_HOSTS", "localhost,127.0.0.1,[::1]")
#: The URL at which the containers of [controllers](../guides/controllers.md#the-address) and runner pools reach resman.
RESMAN_CONTAINER_API_URL = environment.url("RESMAN_CONTAINER_API_URL")
#: The URL at which jobs of the process plugin reach resman. `resman up` sets it.
RESMAN_LOCAL_API_URL = environment.url("RESMAN_LOCAL_API_URL")
#: The URL at which people reach resman. Containers use it too, if they have no address of their own.
#: `resman up --host` sets it.
RESMAN_PUBLIC_URL = environment.url("RESMAN_PUBLIC_URL")
#: The text of that URL's certificate, or of its authority, if it is a private one. Containers that use the URL get it
#: as `RESMAN_CA_CERTIFICATE`. `resman up --host` sets it.
RESMAN_PUBLIC_CERTIFICATE = environment.text("RESMAN_PUBLIC_CERTIFICATE")
#: The domain under which resman serves the [ports that flows expose](../guides/endpoints.md).
RESMAN_ENDPOINT_DOMAIN = environment.domain("RESMAN_ENDPOINT_DOMAIN")

# --- Security
#: The [keys](../guides/secrets.md#keys) that encrypt secrets and other stored credentials, with the newest first.
RESMAN_ENCRYPTION_KEYS = environment.words("RESMAN_ENCRYPTION_KEYS")
#: Redirects browsers to HTTPS and marks cookies as secure, except on loopback names. See
#: [TLS and proxies](../operations/production.md#tls-and-proxies).
SECURE_SSL_REDIRECT = environment.flag("RESMAN_HTTPS", default=True)
#: For how long browsers then insist on HTTPS, on every port of that name and its subdomains. `resman up --host` sets 0.
_hsts_seconds = environment.number("RESMAN_HSTS_SECONDS", 3600, least=0)
#: The addresses or networks of the proxies whose `X-Forwarded-Proto` and `X-Forwarded-For` are trusted, or `*` for all.
RESMAN_TRUSTED_PROXIES = environment.words("RESMAN_TRUSTED_PROXIES", "127.0.0.1,::1")
#: The private addresses or networks that webhooks and flows [may reach](../guides/webhooks.md#where-requests-may-go).
RESMAN_OUTBOUND_ALLOWED_NETWORKS = environment.networks("RESMAN_OUTBOUND_ALLOWED_NETWORKS")
#: The [rate limit](../operations/throttling.md) of one token, or of one OIDC user. 0 means no limit.
RESMAN_TOKEN_REQUESTS_PER_SECOND = environment.number("RESMAN_TOKEN_REQUESTS_PER_SECOND", 1000, least=0)
#: How many requests with a bad token one address may send in a minute. 0 means no limit.
RESMAN_FAILED_TOKENS_PER_MINUTE = environment.number("RESMAN_FAILED_TOKENS_PER_MINUTE", 120, least=0)
#: How many failed admin logins one address may make for one username in 10 minutes. 0 means no limit.
RESMAN_FAILED_LOGINS = environment.number("RESMAN_FAILED_LOGINS", 10, least=0)

# --- OIDC
#: Turns on [OIDC tokens](../operations/oidc.md). It must be exactly equal to the `iss` claim of the tokens.
RESMAN_OIDC_ISSUER = environment.web_address("RESMAN_OIDC_ISSUER")
#: A token must name one of these groups, or the admin group. Set this, `RESMAN_OIDC_REQUIRED_CLAIMS`, or both.
RESMAN_OIDC_ALLOWED_GROUPS = environment.names("RESMAN_OIDC_ALLOWED_GROUPS")
#: A JSON object of claims, all of which a token [must match](../operations/oidc.md#who-gets-in).
RESMAN_OIDC_REQUIRED_CLAIMS = environment.claim_patterns("RESMAN_OIDC_REQUIRED_CLAIMS")
#: The members of this group are administrators, and no other OIDC user is. Without it, choose them in the admin.
RESMAN_OIDC_ADMIN_GROUP = environment.text("RESMAN_OIDC_ADMIN_GROUP")
#: The `aud` claim of a token must include this value.
RESMAN_OIDC_AUDIENCE = environment.text("RESMAN_OIDC_AUDIENCE", "resman")
#: The URL of the issuer's public keys. Without it, resman finds them through the issuer's discovery document.
RESMAN_OIDC_JWKS_URL = environment.web_address("RESMAN_OIDC_JWKS_URL")
#: The claim that gives a new user their username. If a token lacks this claim, its `sub` is used.
RESMAN_OIDC_USERNAME_CLAIM = environment.text("RESMAN_OIDC_USERNAME_CLAIM", "preferred_username")
#: The claim that has the user's groups, as a list or as one name. Use dots to name a claim inside an object.
RESMAN_OIDC_GROUPS_CLAIM = environment.text("RESMAN_OIDC_GROUPS_CLAIM", "groups")
#: For how many days the [credentials that an OIDC user created](../operations/oidc.md#what-an-oidc-user-makes) keep
#: working after that user last sent an OIDC token. The maximum is 365.
RESMAN_OIDC_VOUCH_DAYS = environment.amount("RESMAN_OIDC_VOUCH_DAYS", 7, least=0.01, most=365)

# --- Notifications
#: The SMTP server for [notifications by mail](../guides/notifications.md#set-up-mail). Give web and every worker the
#: same mail settings. Without it, a mail channel is refused.
EMAIL_HOST = environment.text("RESMAN_MAIL_HOST")
#: The mail server's port.
EMAIL_PORT = environment.number("RESMAN_MAIL_PORT", 587)
#: How the connection to the mail server is encrypted: `starttls`, `tls` (usually on port 465) or `none`.
_mail_security = environment.choice("RESMAN_MAIL_SECURITY", "starttls", "tls", "none")
#: The user name for the mail server, if it asks for one.
EMAIL_HOST_USER = environment.text("RESMAN_MAIL_USER")
#: The password for the mail server.
EMAIL_HOST_PASSWORD = environment.text("RESMAN_MAIL_PASSWORD")
#: The sender of mail, such as `resman@example.org`. It is required if there is a mail server.
DEFAULT_FROM_EMAIL = environment.sender("RESMAN_MAIL_FROM", required=bool(EMAIL_HOST))
#: The domains to which mail may go. Without it, users may add any address.
RESMAN_MAIL_DOMAINS = environment.words("RESMAN_MAIL_DOMAINS")
#: The most notifications that one user is sent in an hour of the clock. A message to two channels counts twice.
RESMAN_NOTIFICATIONS_PER_HOUR = environment.number("RESMAN_NOTIFICATIONS_PER_HOUR", 200)

# --- The database
#: The most connections that one process opens. Give a web process at least 6.
_database_connections = environment.number("RESMAN_DATABASE_CONNECTIONS", 15)
#: How long a web process or a worker waits for one SQL statement. Migrations have no limit.
RESMAN_DATABASE_TIMEOUT_SECONDS = environment.number("RESMAN_DATABASE_TIMEOUT_SECONDS", 30)
#: Turns off prepared statements, for a connection pooler that does not support them.
_has_pooler = environment.flag("RESMAN_DATABASE_POOLER")
#: PostgreSQL's data folder, if the web process can see it. resman then reports a
#: [full disk](../operations/troubleshooting.md#a-full-disk), and
#: [refuses uploads](../guides/workspaces.md#upload-limits) that would fill it. `resman up` and Compose set this for the
#: server that they start.
RESMAN_DATABASE_DIR = environment.text("RESMAN_DATABASE_DIR")

# --- Storage
#: Where [files and logs are kept](../operations/storage.md): a folder, as `file:///var/lib/resman/storage`, or a
#: bucket, as `s3://BUCKET/PREFIX`. Give web and every worker the same one. Without it, PostgreSQL keeps them.
RESMAN_STORAGE_URL = environment.storage_url("RESMAN_STORAGE_URL")
#: For how long a deleted file or log stays in the folder or bucket, so that a [backup](../operations/backup.md) that is
#: under way still finds it.
RESMAN_STORAGE_GRACE_SECONDS = environment.number("RESMAN_STORAGE_GRACE_SECONDS", 6 * 3600, least=0)

# --- Jobs and workers
#: The CPUs of a job that [gets no other amount](catalogue.md#the-installations-default), on a queue that limits CPU.
RESMAN_DEFAULT_CPU = environment.amount("RESMAN_DEFAULT_CPU", 1, least=MIN_CPU, most=MAX_CPU)
#: The memory, in GiB, of a job that gets no other amount, on a queue that limits memory.
RESMAN_DEFAULT_MEMORY_GB = environment.amount("RESMAN_DEFAULT_MEMORY_GB", 2, least=0.01, most=MAX_MEMORY_GB)
#: The most [pending jobs](../guides/jobs.md#the-limit-on-pending-jobs) that one user may have.
RESMAN_PENDING_JOBS_PER_USER = environment.number("RESMAN_PENDING_JOBS_PER_USER", 100_000)
#: The most bytes of [uploaded files](../guides/workspaces.md#upload-limits) and inputs that one user may keep.
#: The user's downloads may take as much again while they wait to be read.
RESMAN_UPLOAD_BYTES_PER_USER = environment.number("RESMAN_UPLOAD_BYTES_PER_USER", 50 * 1024**3)
#: The most bytes of [outputs](../guides/inputs-and-outputs.md#outputs) that one user may keep.
RESMAN_OUTPUT_BYTES_PER_USER = environment.number("RESMAN_OUTPUT_BYTES_PER_USER", 1024**4)
#: How long an attempt may take to pull its image and start, unless its queue or runtime config says otherwise.
RESMAN_START_DEADLINE_SECONDS = environment.number("RESMAN_START_DEADLINE_SECONDS", 1800)
#: How much of one attempt's output is kept. Of a longer log, resman keeps the beginning and the end.
RESMAN_LOG_LIMIT_BYTES = environment.number("RESMAN_LOG_LIMIT_BYTES", 1024**3)
#: How many running containers one worker follows the output of. It polls any others, which shows their lines later.
RESMAN_FOLLOWED_LOGS = environment.number("RESMAN_FOLLOWED_LOGS", 100, least=0)
#: The interval between [usage samples](../guides/usage.md#samples) of a running container. 0 turns sampling off.
RESMAN_SAMPLE_SECONDS = environment.number("RESMAN_SAMPLE_SECONDS", 5, least=0)
#: How long an engine or a node may be unreachable before its attempts count as lost.
RESMAN_HOST_LOST_SECONDS = environment.number("RESMAN_HOST_LOST_SECONDS", 600)
#: How long an [interactive job](../guides/exec.md#an-interactive-job) may run without a word from its client.
RESMAN_UNATTENDED_SECONDS = environment.number("RESMAN_UNATTENDED_SECONDS", 60, least=30)
#: How long it takes before other workers take over from a worker that has died or frozen.
RESMAN_LEASE_SECONDS = environment.number("RESMAN_LEASE_SECONDS", 10)

# --- Flows
#: The server of a flow's `s3://` [downloads](flows.md#downloads). resman fills in `{region}`, and appends the bucket.
RESMAN_S3_URL = environment.web_address("RESMAN_S3_URL", "https://s3.{region}.amazonaws.com")
#: The Hugging Face Hub, or a mirror of it. This server receives users' access tokens.
RESMAN_HUGGING_FACE_URL = environment.web_address("RESMAN_HUGGING_FACE_URL", "https://huggingface.co")
#: Ollama's registry, or a mirror of it.
RESMAN_OLLAMA_URL = environment.web_address("RESMAN_OLLAMA_URL", "https://registry.ollama.ai")
#: The largest size of one resource that a flow downloads.
RESMAN_DOWNLOAD_LIMIT_BYTES = environment.number("RESMAN_DOWNLOAD_LIMIT_BYTES", 500 * 1024**3)
#: The size of each engine's [cache of downloads](flows.md#the-caches-size). Set it below the size of the engine's disk.
RESMAN_DOWNLOAD_CACHE_BYTES = environment.number("RESMAN_DOWNLOAD_CACHE_BYTES", 4 * 1024**4)
#: How much of an engine's cache of downloads one user's live jobs may use.
RESMAN_DOWNLOAD_BYTES_PER_USER = environment.number("RESMAN_DOWNLOAD_BYTES_PER_USER", 2 * 1024**4)
#: The most values that [literals and markers](flows.md#limits) may insert into all the ops of one flow.
RESMAN_FLOW_EXPANSION_ITEMS = environment.number("RESMAN_FLOW_EXPANSION_ITEMS", 100_000)
#: The most bytes that literals and markers may insert into all the ops of one flow.
RESMAN_FLOW_EXPANSION_BYTES = environment.number("RESMAN_FLOW_EXPANSION_BYTES", 16 * 1024**2)

# --- Retention
#: How long the containers and empty workspaces of ended jobs are [kept](../guides/usage.md#retention), unless their
#: queue says otherwise. 0 means for ever.
RESMAN_CONTAINER_RETENTION_DAYS = environment.number("RESMAN_CONTAINER_RETENTION_DAYS", 7, least=0)
#: How long ended jobs keep their files before they are cleaned, unless their queue says otherwise. 0 means for ever.
RESMAN_FILE_RETENTION_DAYS = environment.number("RESMAN_FILE_RETENTION_DAYS", 0, least=0)
#: How long the logs of ended attempts are kept. 0 means for ever.
RESMAN_LOG_RETENTION_DAYS = environment.number("RESMAN_LOG_RETENTION_DAYS", 0, least=0)
#: How long usage samples are kept. 0 means for ever.
RESMAN_SAMPLE_RETENTION_DAYS = environment.number("RESMAN_SAMPLE_RETENTION_DAYS", 14, least=0)
#: How long ended jobs and reservations are kept before they are deleted. 0 means for ever.
RESMAN_JOB_RETENTION_DAYS = environment.number("RESMAN_JOB_RETENTION_DAYS", 0, least=0)
#: For how many days an [input](../guides/inputs-and-outputs.md#how-long-inputs-are-kept) is kept once no job has it.
#: 0 keeps it until its owner deletes it.
RESMAN_INPUT_RETENTION_DAYS = environment.number("RESMAN_INPUT_RETENTION_DAYS", 7)
#: How long finished [rollouts](../guides/rollouts.md#retention) are kept. 0 means for ever.
RESMAN_ROLLOUT_RETENTION_DAYS = environment.number("RESMAN_ROLLOUT_RETENTION_DAYS", 0, least=0)
#: How long the [audit trail](../operations/monitoring.md#the-audit-trail) is kept. 0 means for ever.
RESMAN_AUDIT_RETENTION_DAYS = environment.number("RESMAN_AUDIT_RETENTION_DAYS", 0, least=0)

# --- Logging and debugging
#: The format of [resman's own log](../operations/monitoring.md#logs), which is `text` or `json`.
_log_format = environment.choice("RESMAN_LOG_FORMAT", "text", "json")
#: The lowest level that resman's own log includes, such as `DEBUG` or `WARNING`.
_log_level = environment.text("RESMAN_LOG_LEVEL", "INFO")
#: Shows Django's debug pages. Never turn this on where other people can reach the web process.
DEBUG = environment.flag("RESMAN_DEBUG")

# The rest is the same in every installation, or follows from the above.

for _url in (RESMAN_CONTAINER_API_URL, RESMAN_PUBLIC_URL):
    if _host := urlsplit(_url).hostname:
        ALLOWED_HOSTS.append(f"[{_host}]" if ":" in _host else _host)

SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT
# Endpoints pass these on to no job, so they must not be the names that a job's own Django would use.
SESSION_COOKIE_NAME, CSRF_COOKIE_NAME = "resman_session", "resman_csrf"
# A program has sent its token before a redirect could protect it, and inside a cluster it comes by plain HTTP.
SECURE_REDIRECT_EXEMPT = [r"^api/", r"^(healthz|readyz|metrics)$"]
SECURE_HSTS_SECONDS = _hsts_seconds if SECURE_SSL_REDIRECT else 0
SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True

EMAIL_USE_TLS, EMAIL_USE_SSL = _mail_security == "starttls", _mail_security == "tls"
EMAIL_TIMEOUT = 10  # for each step

RESMAN_TOKEN_MODEL = "accounts.Token"  # `jobs` knows it only by this name, as it does AUTH_USER_MODEL

DATABASES = {"default": dj_database_url.parse(_database_url, engine="resman.postgresql")}
DATABASES["default"]["DISABLE_SERVER_SIDE_CURSORS"] = True  # they outlive a transaction, which a pooler cannot allow
DATABASES["default"]["OPTIONS"] = {
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 5,
    "tcp_user_timeout": 15_000,
    "prepare_threshold": None if _has_pooler else 1,  # applies to `jobs.db.sql` alone
    "pool": {
        "connection_class": BoundedConnection,
        "min_size": 1,
        "max_size": _database_connections,
        "timeout": 5,
        "reconnect_timeout": 3,  # then the next caller begins anew; the pool's own pauses would grow to minutes
    },
    **(DATABASES["default"].get("OPTIONS") or {}),
}

INSTALLED_APPS = [
    "django.contrib.admin.apps.SimpleAdminConfig",  # `resman.urls` loads the pages, which spares a worker 17 MB
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "rest_framework",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "jobs",
    "resman",
    "resman.accounts",
]

MIDDLEWARE = [
    "resman.middleware.request_ids.OriginMiddleware",
    "resman.middleware.loopback.PlainLoopbackMiddleware",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "resman.middleware.throttling.LoginThrottleMiddleware",
]

ROOT_URLCONF = "resman.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
USE_I18N = False
FORMAT_MODULE_PATH = "resman.admin.formats"

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [TEMPLATES_DIR],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

# Static files are served from the installed packages, so there is no collectstatic step.
STATIC_URL = "/static/"
STATICFILES_DIRS = [PACKAGE_DIR / "admin" / "static"]
WHITENOISE_USE_FINDERS = True

AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"} for name in ("MinimumLength", "CommonPassword")
]

DATA_UPLOAD_MAX_MEMORY_SIZE = 2 * 1024**2

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["resman.api.authentication.BearerAuthentication"],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_PARSER_CLASSES": ["rest_framework.parsers.JSONParser"],
    "DEFAULT_RENDERER_CLASSES": ["resman.api.rendering.JsonRenderer"],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "resman.api.rendering.IgnoreAccept",
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "resman.api.errors.reply_to",
}

SPECTACULAR_SETTINGS = {
    "TITLE": "resman",
    "DESCRIPTION": "Queues with CPU, memory and GPU limits for container jobs.",
    "VERSION": "1",
    "OAS_VERSION": "3.1.0",
    "SERVERS": [{"url": "/api/resources/v1"}],
    "SCHEMA_PATH_PREFIX": "/api/resources/v1",
    "SCHEMA_PATH_PREFIX_TRIM": True,
    "PATH_CONVERTER_OVERRIDES": {"id": int},
    "POSTPROCESSING_HOOKS": ["resman.api.openapi.require_bodies"],
    "COMPONENT_SPLIT_PATCH": False,  # a PATCH has a shape of its own
    "SERVE_INCLUDE_SCHEMA": False,
    "SERVE_AUTHENTICATION": [],
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    "SWAGGER_UI_SETTINGS": {"deepLinking": True, "validatorUrl": None},  # the validator is a service on the internet
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "text": {"()": "resman.log_formats.TextFormatter"},
        "json": {"()": "resman.log_formats.JsonFormatter"},
    },
    "handlers": {
        "console": {
            "class": "logging.StreamHandler",
            "formatter": _log_format,
        }
    },
    "root": {"handlers": ["console"], "level": "WARNING"},
    "loggers": {name: {"level": _log_level} for name in ("resman", "jobs", "plugins")} | {"uvicorn": {"level": "INFO"}},
}
