"""Django's own format has no seconds, and a job's whole life may take one."""

DATETIME_FORMAT = "Y-m-d H:i:s"
