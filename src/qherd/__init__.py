"""One live view of, and one control point for, all your batch clusters."""

from qherd.client import Client
from qherd.model.errors import QherdError
from qherd.model.request import Request

__version__ = "0.1.0"
__all__ = ["Client", "QherdError", "Request"]
