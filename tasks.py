from wheelyard.tasks import ns

__all__ = ["ns"]
