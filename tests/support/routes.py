from django.urls import URLResolver, get_resolver


def django_routes(patterns=None, prefix="/"):
    """Each route of the URL configuration, with its pattern."""
    for pattern in get_resolver().url_patterns if patterns is None else patterns:
        route = prefix + str(pattern.pattern)
        if isinstance(pattern, URLResolver):
            yield from django_routes(pattern.url_patterns, route)
        else:
            yield route, pattern


def asgi_routes(app):
    """The method and the path of each async HTTP handler."""
    for route in getattr(app, "_routes", ()):
        yield from ((method, route.path) for method in getattr(route, "methods", set()) - {"HEAD"})
    for inner in filter(None, (getattr(app, name, None) for name in ("_app", "_otherwise"))):
        yield from asgi_routes(inner)
