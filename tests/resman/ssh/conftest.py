from tests.support.session_fixtures import job, laptop, server  # noqa: F401
