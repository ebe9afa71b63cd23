"""The parts of kubernetes-asyncio that we use: credentials, TLS and the connection pool.

Importing any part of it the usual way runs package files that load every generated API and model, which costs
more memory than the rest of the service. So those files are stood in for while the few modules are loaded.
"""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["Configuration", "RESTClientObject", "load_incluster_config", "load_kube_config"]

_ROOT = "kubernetes_asyncio"
_WANTED = ("client.configuration", "client.rest", "config.incluster_config", "config.kube_config")


def _load() -> list[ModuleType]:
    return [importlib.import_module(f"{_ROOT}.{name}") for name in _WANTED]


def _load_without_models() -> list[ModuleType]:
    spec = importlib.util.find_spec(_ROOT)
    if _ROOT in sys.modules or spec is None or spec.origin is None:
        return _load()
    try:
        for name in (_ROOT, f"{_ROOT}.client"):
            sys.modules[name] = ModuleType(name)
            sys.modules[name].__path__ = [str(Path(spec.origin).parent.parent.joinpath(*name.split(".")))]
        configuration = importlib.import_module(f"{_ROOT}.{_WANTED[0]}").Configuration
        # The loaders import ApiClient only for helpers that we never call.
        vars(sys.modules[f"{_ROOT}.client"]).update(Configuration=configuration, ApiClient=object)
        return _load()
    finally:
        # Whoever else imports the library in this process gets the whole of it.
        for name in [name for name in sys.modules if name.partition(".")[0] == _ROOT]:
            del sys.modules[name]


if TYPE_CHECKING:
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.client.rest import RESTClientObject
    from kubernetes_asyncio.config import load_incluster_config, load_kube_config
else:
    try:
        _configuration, _rest, _in_cluster, _kube_config = _load_without_models()
    except (ImportError, AttributeError):  # a release with another layout
        _configuration, _rest, _in_cluster, _kube_config = _load()
    Configuration, RESTClientObject = _configuration.Configuration, _rest.RESTClientObject
    load_incluster_config, load_kube_config = _in_cluster.load_incluster_config, _kube_config.load_kube_config
