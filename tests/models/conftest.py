from support.model_hosts import model_host

__all__ = ["model_host"]
