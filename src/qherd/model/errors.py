"""Errors whose message is fit to show to a user as it is."""

from typing import ClassVar


class QherdError(Exception):
    http_status: ClassVar[int] = 500


class Invalid(QherdError, ValueError):
    """The request or the configuration cannot be right."""

    http_status = 400


class Unauthorized(QherdError):
    http_status = 401


class Forbidden(QherdError):
    http_status = 403


class NotFound(QherdError):
    http_status = 404


class Conflict(QherdError):
    """The request is well formed, but not possible as things stand."""

    http_status = 409


class ServerUnavailable(QherdError):
    """The client could not reach or start a qherd server."""


class ConnectionBroken(ServerUnavailable):
    """The server may or may not have carried out the request."""


class NotServing(ServerUnavailable):
    """The server answered that it stands by, or cannot use its store."""

    http_status = 503


class ClusterError(QherdError):
    """Talking to a cluster failed, which says nothing about its jobs."""

    http_status = 502


class SchedulerError(ClusterError):
    """The login node answered, but the scheduler failed or its answer is not provably whole."""


class Unreachable(ClusterError):
    """The connection failed. A command that was under way may or may not have run."""


class NeedsLogin(ClusterError):
    """Only a person can get further: by a password, a one-time code or a host-key decision."""
