"""Authorization: by API key or, if no key is configured, by the request coming from this machine."""

import hmac
import ipaddress
import re
from functools import lru_cache

from starlette.types import Scope

from logitd.codes import ErrorCode
from logitd.errors import ForbiddenError, UnauthorizedError

PUBLIC_PATHS = ("/", "/docs", "/healthz")
PREDICT_KEY_PATHS = ("/predict", "/metrics", "/v2")
HOST_HEADER_PATTERN = re.compile(r"(?:\[(?P<ipv6>.*)\]|(?P<name>[^:]*))(?::[0-9]*)?")
# Matches the names of the headers that proxies, tunnels and CDNs add, such as X-Forwarded-For and CF-Connecting-IP.
PROXY_HEADER_PATTERN = re.compile(
    rb"forwarded|(?:real|client|connecting|originating|remote|external)[-_]?(?:ip|addr)"
    rb"|^(?:via$|cdn-loop$|x-original-|x-envoy-|x-proxy|tailscale-)"
)


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Authorizer:
    def __init__(self, *, api_key: str | None, predict_key: str | None) -> None:
        self._api_key = api_key.encode() if api_key else None
        self._predict_key = predict_key.encode() if predict_key else None

    def set_api_key(self, api_key: str) -> None:
        self._api_key = api_key.encode()

    def authorize_request(self, scope: Scope, path: str, headers: dict[bytes, bytes]) -> None:
        """Raise UnauthorizedError or ForbiddenError unless the request may proceed. `path` has no root path."""
        if self._api_key is None and self._predict_key is None:
            _require_local_request(scope, path, headers)
            return
        if path in PUBLIC_PATHS or path.startswith("/static/"):
            return
        scheme, _, credentials = headers.get(b"authorization", b"").partition(b" ")
        bearer_token = credentials.strip() if scheme.lower() == b"bearer" else b""
        if self._api_key and hmac.compare_digest(bearer_token, self._api_key):
            return
        if not (self._predict_key and hmac.compare_digest(bearer_token, self._predict_key)):
            detail = "This service requires an API key. Send the header Authorization: Bearer <key>."
            raise UnauthorizedError(ErrorCode.NO_KEY, detail)
        if path not in PREDICT_KEY_PATHS and not path.startswith("/v2/"):
            raise ForbiddenError(ErrorCode.PREDICT_KEY, "This key is for scoring and /metrics only. Use the main key.")


def _require_local_request(scope: Scope, path: str, headers: dict[bytes, bytes]) -> None:
    host = headers.get(b"host", b"localhost")
    origin = headers.get(b"origin")
    client = scope.get("client")  # None on a Unix socket
    is_remote_client = (client and not is_loopback(client[0])) or _has_proxy_header(tuple(headers))
    is_cross_origin = origin is not None and origin.partition(b"://")[2] != host
    # A browser sends no Origin when another site embeds an image or a script.
    is_embedded = headers.get(b"sec-fetch-site") == b"cross-site" and path not in PUBLIC_PATHS
    if is_remote_client or is_cross_origin or is_embedded or not _is_loopback_host_header(host):
        detail = (
            "Without an API key, this service accepts only requests from its own machine, addressed to localhost, "
            "and no proxied or cross-site requests. To serve other clients, set LOGITD_API_KEY."
        )
        raise ForbiddenError(ErrorCode.LOCAL_ONLY, detail)


@lru_cache(maxsize=64)
def _has_proxy_header(header_names: tuple[bytes, ...]) -> bool:
    """A proxy on this machine connects from loopback, whoever its client is."""
    return any(PROXY_HEADER_PATTERN.search(name) for name in header_names)


@lru_cache(maxsize=64)
def _is_loopback_host_header(host_header: bytes) -> bool:
    host_match = HOST_HEADER_PATTERN.fullmatch(host_header.decode("latin-1"))
    return host_match is not None and is_loopback(host_match["ipv6"] or host_match["name"] or "")
