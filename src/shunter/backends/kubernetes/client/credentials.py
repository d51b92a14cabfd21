"""Reads a kubeconfig or a pod's account. The only module that knows lightkube."""

import ssl
from base64 import b64decode
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path
from tempfile import NamedTemporaryFile
from threading import Lock
from urllib.parse import urlsplit

import httpx2
from lightkube import Client, ConfigError, KubeConfig, SingleConfig
from lightkube.resources.core_v1 import Namespace
from yaml import MarkedYAMLError, YAMLError

from shunter.model.errors import InputError

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_MALFORMED = (ConfigError, YAMLError, OSError, ValueError, LookupError, TypeError, AttributeError)


class Credentials(httpx2.Auth):
    """Where the API server is, and how to prove who asks. A user's defaults are never read."""

    def __init__(self, kubeconfig: Path | None, account: Path = _ACCOUNT) -> None:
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
            self.tls, self.authorization = _tls(config), _authorization(config)
            self._config, self._lock = config, Lock()
        except (*_MALFORMED, httpx2.InvalidURL) as error:
            if not kubeconfig:
                raise InputError("this is not a pod with an account; give --kubeconfig") from None
            mark = error.problem_mark if isinstance(error, MarkedYAMLError) else None
            line = mark.line + 1 if mark else None
            cause = f"not a usable kubeconfig: {_cause(error)}"
            raise InputError(cause, kubeconfig, line) from None

    def auth_flow(
        self, request: httpx2.Request
    ) -> Generator[httpx2.Request, httpx2.Response, None]:
        """Tokens in files, and those that a program gives, expire. Raises OSError."""
        request.headers.update(sent := self.authorization)
        if (yield request).status_code == httpx2.codes.UNAUTHORIZED:
            try:
                with self._lock:
                    # Of the many threads that are refused at once, one asks for the new token.
                    if self.authorization is sent:
                        self.authorization = _authorization(self._config)
            except _MALFORMED as error:
                raise OSError(f"the token cannot be renewed: {_cause(error)}") from None
            request.headers.update(self.authorization)
            yield request


def _authorization(config: SingleConfig) -> dict[str, str]:
    """The header, if any. lightkube shows it only on a request, so one is made and not sent."""
    seen = httpx2.Headers()

    def catch(request: httpx2.Request) -> httpx2.Response:
        seen.update(request.headers)
        return httpx2.Response(200, json={})

    Client(config, transport=httpx2.MockTransport(catch), trust_env=False).get(Namespace, "default")
    text = seen.get("Authorization", "").strip()
    if not (text.isascii() and text.isprintable()):
        # The error about such a header would quote it.
        raise ConfigError("its token has a character that no header may have")
    return {"Authorization": text} if text else {}


def _tls(config: SingleConfig) -> ssl.SSLContext:
    cluster, user = config.cluster, config.user
    with ExitStack() as stack:

        def file(name: str | None, data: str | None) -> str:
            """`ssl` reads keys only from files."""
            if not data:
                return str(config.abs_file(name)) if name else ""
            copy = stack.enter_context(NamedTemporaryFile(buffering=0))
            copy.write(b64decode(data))
            return copy.name

        named = file(cluster.certificate_auth, None)
        if authority := named or file(None, cluster.certificate_auth_data):
            tls = ssl.create_default_context(cafile=authority)
        else:
            tls = httpx2.create_ssl_context(verify=not cluster.insecure)
        if user and (certificate := file(user.client_cert, user.client_cert_data)):
            tls.load_cert_chain(certificate, file(user.client_key, user.client_key_data))
        return tls


def _cause(error: Exception) -> str:
    """A parser's message may quote the line that holds the token."""
    return str(error) if isinstance(error, ConfigError | OSError) else "it is malformed"


def _is_address(server: str) -> bool:
    try:
        parts = urlsplit(server)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
