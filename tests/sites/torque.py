"""Torque, as stand-in commands behind a real sshd."""

from tests.sites.pbs_family import running_site
from tests.standins import torque


def running(**options):
    """The options are the settings of `tests.standins.torque`."""
    return running_site(torque, **options)
