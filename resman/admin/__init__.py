"""The admin site. `resman.urls` has Django find this package; importing its modules registers their pages."""

from django.contrib import admin

from resman.admin import (
    accounts,
    audit,
    catalogue,
    errands,
    flows,
    grants,
    history,
    hosts,
    idempotency,
    jobs,
    leftovers,
    markets,
    metrics,
    notifications,
    pipelines,
    pools,
    private_images,
    reservations,
    rollouts,
    schedules,
    scheduling,
    secrets,
    signing_keys,
    ssh_keys,
    stores,
    usage,
    webhooks,
    workers,
)

__all__ = [
    "accounts",
    "audit",
    "catalogue",
    "errands",
    "flows",
    "grants",
    "history",
    "hosts",
    "idempotency",
    "jobs",
    "leftovers",
    "markets",
    "metrics",
    "notifications",
    "pipelines",
    "pools",
    "private_images",
    "reservations",
    "rollouts",
    "schedules",
    "scheduling",
    "secrets",
    "signing_keys",
    "ssh_keys",
    "stores",
    "usage",
    "webhooks",
    "workers",
]

admin.site.site_header = admin.site.site_title = "resman"
admin.site.index_title = "Dashboard"
admin.site.index_template = "admin/resman/dashboard.html"
admin.site.enable_nav_sidebar = False  # the header lists the pages
admin.site.site_url = None
