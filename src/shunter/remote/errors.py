"""What a call to the service can raise."""


class ServiceError(Exception):
    """The base of the client's errors."""


class Refused(ServiceError):
    """The service answered no. `code` is the `error` of its answer, and `status` that of HTTP."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


class Unreachable(ServiceError):
    """No answer came, so a request may or may not have taken effect."""


class NoService(Unreachable):
    """Nothing suggests that a service is about to return."""
