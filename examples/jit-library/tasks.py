from wheelyard.tasks import ns  # noqa: F401
