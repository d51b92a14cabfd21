"""Where the API server is, and how to prove who asks. The only module that knows lightkube."""

import ssl
from collections.abc import Generator
from pathlib import Path
from threading import Lock
from urllib.parse import urlsplit

import httpx2
from lightkube import KubeConfig
from lightkube.config.client_adapter import user_auth, verify_cluster
from lightkube.config.kubeconfig import SERVICE_ACCOUNT
from lightkube.core.exceptions import ConfigError
from yaml import MarkedYAMLError, YAMLError

from shunter.model.errors import InputError

_MALFORMED = (ConfigError, YAMLError, OSError, ValueError, LookupError, TypeError, AttributeError)


class Credentials:
    """From the named kubeconfig or else the pod's account, and never from a user's default."""

    def __init__(self, kubeconfig: Path | None, account: Path = Path(SERVICE_ACCOUNT)) -> None:
        try:
            if kubeconfig:
                config = KubeConfig.from_file(kubeconfig).get()
            else:
                config = KubeConfig.from_service_account(account).get()
            if not (config and config.user):
                raise ConfigError("its context names no user")
            self.server, self.namespace = config.cluster.server, config.namespace.strip()
            if not _is_address(self.server):
                raise ConfigError("its server is not an address such as https://HOST:6443")
            self.tls: ssl.SSLContext = verify_cluster(config.cluster, config.user, config.abs_file)
            self._auth = user_auth(config.user)
            self._request = httpx2.Request("GET", self.server)
            self._lock = Lock()
            self.authorization = ""
            self.refresh("")
        except (*_MALFORMED, httpx2.InvalidURL) as error:
            if not kubeconfig:
                raise InputError("this is not a pod with an account; give --kubeconfig") from None
            # A parser's message may quote the line that holds the token.
            cause = str(error) if isinstance(error, ConfigError | OSError) else "it is malformed"
            mark = error.problem_mark if isinstance(error, MarkedYAMLError) else None
            line = mark.line + 1 if mark else None
            raise InputError(f"not a usable kubeconfig: {cause}", kubeconfig, line) from None

    def refresh(self, refused: str) -> None:
        """Tokens in files, and those that a program gives, expire. Raises OSError."""
        with self._lock:
            if not self._auth or self.authorization != refused:
                return
            flow: Generator[httpx2.Request, httpx2.Response, None]
            flow = self._auth.sync_auth_flow(self._request)
            try:
                next(flow)
                if refused:
                    flow.send(httpx2.Response(401))
            except StopIteration:
                pass
            except ConfigError as error:
                raise OSError(str(error)) from None
            self.authorization = self._request.headers["Authorization"]


def _is_address(server: str) -> bool:
    try:
        parts = urlsplit(server)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
