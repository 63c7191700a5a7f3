"""The admin site. Django finds this package by itself; importing its modules registers their pages."""

from django.contrib import admin

from resman.admin import accounts, catalogue, history, idempotency, jobs, machines, scheduling, usage, webhooks

__all__ = ["accounts", "catalogue", "history", "idempotency", "jobs", "machines", "scheduling", "usage", "webhooks"]

admin.site.site_header = admin.site.site_title = "resman"
admin.site.index_title = "Administration"
admin.site.site_url = None
