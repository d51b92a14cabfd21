"""The HTTP client for Python programs. It uses only the standard library."""

from shunter.remote.client import Client
from shunter.remote.errors import Refused, ServiceError, Unreachable

__all__ = ["Client", "Refused", "ServiceError", "Unreachable"]
