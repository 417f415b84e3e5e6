"""logitd: logistic regression as a REST service."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from logitd.api.application import create_app
    from logitd.client import Client
    from logitd.errors import LogitdError

__all__ = ["Client", "LogitdError", "__version__", "create_app"]
__version__ = "0.1.0"

# Each name is imported on first use, so that `import logitd` loads no server or numerical library.
_MODULE_BY_NAME = {"Client": "logitd.client", "LogitdError": "logitd.errors", "create_app": "logitd.api.application"}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'logitd' has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)
