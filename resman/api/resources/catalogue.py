"""Plugins, queues, applications and runtime configs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, TypeVar

from django.db import transaction
from django.db.models import QuerySet
from pydantic import BaseModel
from rest_framework.exceptions import NotFound
from rest_framework.permissions import IsAuthenticated
from rest_framework.request import Request
from rest_framework.response import Response

from jobs import access, catalogue
from jobs.access import Ability
from jobs.catalogue import credentials
from jobs.catalogue.attributes.records import check_removals
from jobs.catalogue.fields import Record
from jobs.models import Application, Plugin, Queue, RuntimeConfig
from jobs.submission.default_queue import default_queue
from jobs.util.errors import InvalidError
from resman.api.merge_patch import patch_shape, patched
from resman.api.odata.resources import APPLICATIONS, QUEUES, RUNTIME_CONFIGS
from resman.api.openapi import NEW_ID, operation
from resman.api.paging import PageQuery
from resman.api.parsing import Id, Shape, parse_id, read_object
from resman.api.preconditions import check_if_match, etag
from resman.api.resources.schemas import (
    ApplicationCreate,
    ApplicationRead,
    AppRuntimeConfigCreate,
    AppRuntimeConfigRead,
    PluginConfiguration,
    QueueCreate,
    QueueRead,
)
from resman.api.views import AdministratorsWrite, ApiViewSet, find

Stored = TypeVar("Stored", bound=Record)

reading = partial(operation, gives_etag=True, refusals=(404,))
creating = partial(operation, refusals=(403, 409))
changing = partial(operation, takes_if_match=True, refusals=(403, 404, 409))
patching = partial(changing, gives_etag=True)


class CatalogueViewSet(ApiViewSet):
    permission_classes = [IsAuthenticated, AdministratorsWrite]
    abilities = dict.fromkeys(["list", "retrieve", "look_up", "default"], Ability.READ_CATALOGUE)

    def shown(self, record: Any) -> BaseModel:
        """The record as the caller reads it."""
        raise NotImplementedError

    def show(self, record: Record) -> Response:
        shown = self.shown(record)
        return Response(shown, headers={"ETag": etag(shown, record.updated_at)})

    def show_stored(self, record: Record) -> Response:
        """Read afresh, as the next GET will read it: PostgreSQL reorders the keys of JSON."""
        return self.show(type(record).objects.get(pk=record.pk))

    @contextmanager
    def changing(self, read: Callable[[], Stored], *, against_submissions: bool = False) -> Iterator[Stored]:
        """Locks the record, so that no other change comes between `If-Match`, what is kept of it, and the write."""
        with transaction.atomic():
            record = catalogue.locked(read, against_submissions=against_submissions)
            check_if_match(self.request, etag(self.shown(record), record.updated_at))
            yield record

    def patched_body(self, shape: type[Shape], record: Record) -> Shape:
        patch = read_object(self.request)
        body = patched(shape, self.shown(record), patch)
        check_removals(record, patch.get("attributes"))
        return body

    def store(self, record: Record, body: BaseModel, **overrides: Any) -> int:
        """Replace the record's fields with the body's, where a field that was left out has its default."""
        for name, value in {**dict(body), **overrides}.items():
            if name != "secret_env" or name in body.model_fields_set:  # older clients do not know of it
                setattr(record, name, value)
        self.warnings.extend(catalogue.save(record))
        return record.pk

    def remove(self, read: Callable[[], Record]) -> Response:
        with self.changing(read, against_submissions=True) as record:
            catalogue.delete(record)
        return Response(status=204)


class Plugins(CatalogueViewSet):
    @operation("plugins-get_plugins", "List plugins", reply=PluginConfiguration)
    def list(self, request: Request) -> Response:
        return Response([self.shown(plugin) for plugin in access.visible_plugins(self.user).order_by("id")])

    @reading("plugins-get_plugin", "Read a plugin", reply=PluginConfiguration)
    def retrieve(self, request: Request, name: str) -> Response:
        return self.show(_plugin(self.user, name))

    @creating("plugins-register_plugin", "Register a plugin", body=PluginConfiguration, reply=PluginConfiguration)
    def create(self, request: Request) -> Response:
        return self._store(Plugin(), self.body(PluginConfiguration))

    @changing(
        "plugins-update_plugin", "Replace the plugin of this name", body=PluginConfiguration, reply=PluginConfiguration
    )
    def update(self, request: Request) -> Response:
        body = self.body(PluginConfiguration)
        with self._changing(body.name) as plugin:
            return self._store(plugin, body)

    @changing("plugins-update_named_plugin", "Replace a plugin", body=PluginConfiguration, reply=PluginConfiguration)
    def update_named(self, request: Request, name: str) -> Response:
        with self._changing(name) as plugin:
            body = self.body(PluginConfiguration)
            if body.name != name:
                raise InvalidError.at("name", message=f"The name must be {name!r}, as in the path.")
            return self._store(plugin, body)

    @patching(
        "plugins-patch_plugin",
        "Change part of a plugin",
        body=patch_shape("PluginPatch", PluginConfiguration, {"attributes": {"pids_limit": 4096}}),
        reply=PluginConfiguration,
    )
    def partial_update(self, request: Request, name: str) -> Response:
        with self._changing(name) as plugin:
            body = self.patched_body(PluginConfiguration, plugin)
            if (body.module_name, body.class_name) == (plugin.module_name, plugin.class_name):  # else none is kept
                stored, changes = plugin.encrypted_credentials, read_object(request).get("attributes", {})
                body.attributes = credentials.clear_removed(body.attributes, stored, changes)
            self.store(plugin, body)
            return self.show_stored(plugin)

    @changing("plugins-delete_plugin", "Delete a plugin", reply=None)
    def destroy(self, request: Request, name: str) -> Response:
        return self.remove(lambda: _plugin(self.user, name))

    def shown(self, record: Plugin) -> PluginConfiguration:
        shown = PluginConfiguration.of(record)
        return shown if access.is_administrator(self.user) else shown.model_copy(update={"attributes": {}})

    def _changing(self, name: str) -> AbstractContextManager[Plugin]:
        return self.changing(lambda: _plugin(self.user, name), against_submissions=True)  # as saving it will lock it

    def _store(self, plugin: Plugin, body: PluginConfiguration) -> Response:
        self.store(plugin, body)
        return Response(PluginConfiguration.of(plugin))


class Queues(CatalogueViewSet):
    @operation("queues-get_queues", "List queues", query=PageQuery, reply=QueueRead)
    def list(self, request: Request) -> Response:
        return self.page(_queues(self.user), QUEUES, self._render)

    @reading("queues-get_queue", "Read a queue", reply=QueueRead)
    def retrieve(self, request: Request, queue_id: str) -> Response:
        return self.show(find_queue(self.user, queue_id))

    @operation(
        "queues-get_default_queue", "Read the queue for jobs that name none", reply=QueueRead, refusals=(403, 404, 409)
    )
    def default(self, request: Request) -> Response:
        """Of the queues that the caller may submit to, it is the one named `default`, or the only one."""
        return Response(self.shown(default_queue(self.user)))

    @creating("queues-create_queue", "Create a queue", body=QueueCreate, read_as=QueueRead, reply=NEW_ID)
    def create(self, request: Request) -> Response:
        return Response(self._store(Queue(), self.body(QueueCreate)))

    @changing(
        "queues-update_queue", "Replace the queue of this name", body=QueueCreate, read_as=QueueRead, reply=NEW_ID
    )
    def update(self, request: Request) -> Response:
        body = self.body(QueueCreate)
        with self.changing(lambda: find(_queues(self.user), f"queue named {body.name!r}", name=body.name)) as queue:
            return Response(self._store(queue, body))

    @patching(
        "queues-patch_queue",
        "Change part of a queue",
        body=patch_shape("QueuePatch", QueueCreate, {"description": "For training"}),
        reply=QueueRead,
    )
    def partial_update(self, request: Request, queue_id: str) -> Response:
        with self.changing(lambda: find_queue(self.user, queue_id)) as queue:
            self._store(queue, self.patched_body(QueueCreate, queue))
            return self.show_stored(queue)

    @changing("queues-delete_queue", "Delete a queue and its runtime configs", reply=None)
    def destroy(self, request: Request, queue_id: str) -> Response:
        return self.remove(lambda: find_queue(self.user, queue_id))

    def shown(self, record: Queue) -> QueueRead:
        return self._render([record])[0]

    def _render(self, queues: Sequence[Queue]) -> Sequence[QueueRead]:
        return [QueueRead.of(each) for each in access.shown_queues(self.user, queues)]

    def _store(self, queue: Queue, body: QueueCreate) -> int:
        plugin = Plugin.objects.current().filter(name=body.plugin).first()
        if plugin is None:
            raise InvalidError.at("plugin", message=f"There is no plugin named {body.plugin!r}. Register it first.")
        return self.store(queue, body, plugin=plugin, **body.policy_for(queue))


class Applications(CatalogueViewSet):
    @operation("applications-get_applications", "List applications", query=PageQuery, reply=ApplicationRead)
    def list(self, request: Request) -> Response:
        return self.page(Application.objects.current(), APPLICATIONS, self._render)

    @reading("applications-get_application", "Read an application", reply=ApplicationRead)
    def retrieve(self, request: Request, app_id: str) -> Response:
        return self.show(_application(app_id))

    @creating(
        "applications-create_application",
        "Create an application",
        body=ApplicationCreate,
        read_as=ApplicationRead,
        reply=NEW_ID,
    )
    def create(self, request: Request) -> Response:
        return Response(self._store(Application(), self.body(ApplicationCreate)))

    @changing(
        "applications-update_application",
        "Replace the application of this name and version",
        body=ApplicationCreate,
        read_as=ApplicationRead,
        reply=NEW_ID,
    )
    def update(self, request: Request) -> Response:
        body = self.body(ApplicationCreate)
        what = f"application named {body.name!r} with the version {body.version!r}"
        current = Application.objects.current()
        with self.changing(lambda: find(current, what, name=body.name, version=body.version)) as application:
            return Response(self._store(application, body))

    @patching(
        "applications-patch_application",
        "Change part of an application",
        body=patch_shape("ApplicationPatch", ApplicationCreate, {"env": {"DEBUG": "1"}}),
        reply=ApplicationRead,
    )
    def partial_update(self, request: Request, app_id: str) -> Response:
        with self.changing(lambda: _application(app_id)) as application:
            self._store(application, self.patched_body(ApplicationCreate, application))
            return self.show_stored(application)

    @changing("applications-delete_application", "Delete an application and its runtime configs", reply=None)
    def destroy(self, request: Request, app_id: str) -> Response:
        return self.remove(lambda: _application(app_id))

    def shown(self, record: Application) -> ApplicationRead:
        return self._render([record])[0]

    def _render(self, applications: Sequence[Application]) -> Sequence[ApplicationRead]:
        return [ApplicationRead.of(each) for each in access.shown_applications(self.user, applications)]

    def _store(self, application: Application, body: ApplicationCreate) -> int:
        parent = None
        if body.parent is not None and not (parent := Application.objects.current().filter(pk=body.parent).first()):
            raise InvalidError.at("parent", message=f"There is no application {body.parent}.")
        return self.store(application, body, parent=parent)


class PairQuery(BaseModel):
    queue_id: Id
    app_id: Id


class RuntimeConfigs(CatalogueViewSet):
    @operation(
        "app-runtime-config-get_app_runtime_configs_for_application",
        "List an application's runtime configs",
        query=PageQuery,
        reply=AppRuntimeConfigRead,
        refusals=(404,),
    )
    def list(self, request: Request, app_id: str) -> Response:
        configs = _configs(self.user).filter(application=_application(app_id))
        return self.page(configs, RUNTIME_CONFIGS, self._render)

    @reading(
        "app-runtime-config-get_app_runtime_config",
        "Read how an application runs on a queue",
        query=PairQuery,
        reply=AppRuntimeConfigRead,
    )
    def look_up(self, request: Request) -> Response:
        pair = self.query(PairQuery)
        return self.show(_config(self.user, pair.queue_id, pair.app_id))

    @reading("app-runtime-config-read_app_runtime_config", "Read a runtime config", reply=AppRuntimeConfigRead)
    def retrieve(self, request: Request, queue_id: str, app_id: str) -> Response:
        return self.show(self._at(queue_id, app_id))

    @operation(
        "app-runtime-config-register_application_to_queue",
        "Let an application run on a queue",
        body=AppRuntimeConfigCreate,
        read_as=AppRuntimeConfigRead,
        reply=NEW_ID,
        refusals=(403, 404, 409),
    )
    def create(self, request: Request, queue_id: str, app_id: str) -> Response:
        body = self.body(AppRuntimeConfigCreate)
        return Response(
            self.store(RuntimeConfig(queue=find_queue(self.user, queue_id), application=_application(app_id)), body)
        )

    @changing(
        "app-runtime-config-update_application_to_queue",
        "Replace a runtime config",
        body=AppRuntimeConfigCreate,
        read_as=AppRuntimeConfigRead,
        reply=NEW_ID,
    )
    def update(self, request: Request, queue_id: str, app_id: str) -> Response:
        body = self.body(AppRuntimeConfigCreate)
        with self.changing(lambda: self._at(queue_id, app_id)) as config:
            return Response(self.store(config, body))

    @patching(
        "app-runtime-config-patch_app_runtime_config",
        "Change part of a runtime config",
        body=patch_shape("AppRuntimeConfigPatch", AppRuntimeConfigCreate, {"default_resources": {"cpu": 2}}),
        reply=AppRuntimeConfigRead,
    )
    def partial_update(self, request: Request, queue_id: str, app_id: str) -> Response:
        with self.changing(lambda: self._at(queue_id, app_id)) as config:
            self.store(config, self.patched_body(AppRuntimeConfigCreate, config))
            return self.show_stored(config)

    @changing("app-runtime-config-delete_app_runtime_config", "Delete a runtime config", reply=None)
    def destroy(self, request: Request, queue_id: str, app_id: str) -> Response:
        return self.remove(lambda: self._at(queue_id, app_id))

    def shown(self, record: RuntimeConfig) -> AppRuntimeConfigRead:
        return self._render([record])[0]

    def _render(self, configs: Sequence[RuntimeConfig]) -> Sequence[AppRuntimeConfigRead]:
        return [AppRuntimeConfigRead.of(each) for each in access.shown_configs(self.user, configs)]

    def _at(self, queue_id: str, app_id: str) -> RuntimeConfig:
        return _config(self.user, parse_id("queue_id", queue_id), parse_id("app_id", app_id))


def _plugin(caller: access.Caller, name: str) -> Plugin:
    what = f"plugin named {name!r}"
    if "\0" in name:  # PostgreSQL cannot even be asked for it
        raise NotFound(f"There is no {what}.")
    return find(access.visible_plugins(caller), what, name=name)


def _queues(caller: access.Caller) -> QuerySet[Queue]:
    return access.visible_queues(caller).select_related("plugin")


def find_queue(caller: access.Caller, queue_id: str) -> Queue:
    return find(_queues(caller), f"queue {queue_id}", pk=parse_id("queue_id", queue_id))


def _application(app_id: str) -> Application:
    return find(Application.objects.current(), f"application {app_id}", pk=parse_id("app_id", app_id))


def _configs(caller: access.Caller) -> QuerySet[RuntimeConfig]:
    return access.visible_runtime_configs(caller).select_related("application", "queue__plugin")


def _config(caller: access.Caller, queue_id: int, app_id: int) -> RuntimeConfig:
    what = f"runtime config for application {app_id} on queue {queue_id}"
    return find(_configs(caller), what, queue_id=queue_id, application_id=app_id)
