from typing import Any

from django.contrib.sessions.backends.db import SessionStore
from django.db import migrations

INACTIVE = "(SELECT id FROM auth_user WHERE NOT is_active)"

# Their jobs are left to a worker's chore, since only `jobs.state` may stop a job.
END_THEIR_WORK = [
    f"UPDATE accounts_token SET revoked_at = now() WHERE revoked_at IS NULL AND user_id IN {INACTIVE}",
    f"DELETE FROM accounts_signingkey WHERE user_id IN {INACTIVE}",
    f"DELETE FROM jobs_sshkey WHERE granted_by_id IN {INACTIVE}",
    f"DELETE FROM jobs_errand WHERE flow_id IN (SELECT id FROM jobs_job WHERE owner_id IN {INACTIVE})",
    f"UPDATE jobs_reservation SET expires_at = now() WHERE expires_at > now() AND owner_id IN {INACTIVE}",
    f"""UPDATE jobs_runnerpool
        SET stopped = true, error = 'It was stopped, as its owner was deactivated. Save it to start it again.'
        WHERE owner_id IN {INACTIVE}""",
    f"""UPDATE jobs_delivery
        SET status = 'failed', next_attempt_at = NULL, error = 'Its webhook''s owner was deactivated.'
        WHERE status = 'pending' AND webhook_id IN (SELECT id FROM jobs_webhook WHERE owner_id IN {INACTIVE})""",
]
# Who issued a stored token is not known, so all of an OIDC user's count as their own.
TIE_TOKENS_TO_IDENTITIES = """
    UPDATE accounts_token AS token SET identity_ids = ARRAY[identity.id]
    FROM accounts_identity AS identity WHERE identity.user_id = token.user_id
"""


def end_sessions(apps: Any, schema_editor: Any) -> None:
    inactive = {
        str(pk) for pk in apps.get_model("auth", "User").objects.filter(is_active=False).values_list("pk", flat=True)
    }
    sessions, decode = apps.get_model("sessions", "Session").objects, SessionStore().decode
    if inactive:
        theirs = [each.pk for each in sessions.iterator() if decode(each.session_data).get("_auth_user_id") in inactive]
        sessions.filter(pk__in=theirs).delete()


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0002_token_lineage"),
        ("jobs", "0014_making_tokens"),
        ("sessions", "0001_initial"),
    ]

    operations = [
        migrations.RunSQL([*END_THEIR_WORK, TIE_TOKENS_TO_IDENTITIES], migrations.RunSQL.noop),
        migrations.RunPython(end_sessions, migrations.RunPython.noop),
    ]
