"""OpenPBS, as stand-in commands behind a real sshd."""

from tests.sites.pbs_family import running_site
from tests.standins import pbs


def running(**options):
    """The options are the settings of `tests.standins.pbs`."""
    return running_site(pbs, **options)
