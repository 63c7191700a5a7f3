import hashlib

import base58
from django.apps.registry import Apps
from django.db import migrations
from django.utils.crypto import salted_hmac


def replace_public_keys(apps: Apps, schema_editor: object) -> None:
    """They followed from the job's address, which its viewers know."""
    exposures = apps.get_model("jobs", "Exposure").objects
    public = exposures.filter(private=False, operation__flow__job__finished_at=None)
    for pk, index, port, address in public.values_list(
        "pk", "operation__step__index", "port", "operation__flow__job__address"
    ):
        mark = salted_hmac("resman.endpoint", f"{index}:{port}:{address}", algorithm="sha512")
        key = base58.b58encode(mark.digest()).decode()[:44]
        exposures.filter(pk=pk).update(key_digest=hashlib.sha256(key.lower().encode()).hexdigest())


class Migration(migrations.Migration):
    dependencies = [("jobs", "0008_encrypted_webhook_urls")]

    operations = [migrations.RunPython(replace_public_keys, migrations.RunPython.noop)]
