"""`python -m pytest -p tests.labs.on_postgres` gives each harness a PostgreSQL store."""

import inspect

import pytest

from tests.harness import Qherd
from tests.labs.postgres import running_postgres


def pytest_runtest_setup(item):
    if "home.database" in inspect.getsource(item.function):
        pytest.skip("it opens the SQLite file")


@pytest.fixture(scope="session", autouse=True)
def _on_postgres():
    create, configure = Qherd.__init__, Qherd.configure

    def create_with_store(self, *args, **options):
        create(self, *args, **options)
        self.store = {"url": lab.new_database()}
        self.configure()

    with running_postgres() as lab, pytest.MonkeyPatch.context() as patch:
        patch.setattr(Qherd, "__init__", create_with_store)
        patch.setattr(Qherd, "configure", lambda q, **t: configure(q, **{"store": q.store} | t))
        yield
