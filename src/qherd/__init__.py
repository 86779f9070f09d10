"""One live view of, and one control point for, all your batch clusters."""

from qherd.client import Client
from qherd.client.policy import Policy
from qherd.model.errors import QherdError
from qherd.model.policy import Wish
from qherd.model.request import Request

__version__ = "0.1.0"
__all__ = ["Client", "Policy", "QherdError", "Request", "Wish"]
