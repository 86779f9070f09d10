"""Requests made up from the API's own description get answers that keep to it, and no fault.

QHERD_EXAMPLES sets how many are tried on each route.
"""

import json
import os
import socket

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.specs.openapi.checks import response_schema_conformance

from tests.conftest import running_qherd, write_program

EXAMPLES = int(os.environ.get("QHERD_EXAMPLES", 10))
# Made-up names rarely exist, and would leave most of each route untried.
_REAL = {
    "ref": st.sampled_from(["w1", "local:1", "local:1_2", f"local:{socket.gethostname()}"]),
    "work_id": st.just("w1"),
    "cluster": st.sampled_from(["local", "far"]),
    "state": st.sampled_from(["active", "ended"]),
    "kind": st.just("job"),
    "sort": st.sampled_from(["name", "-cpus", "heartbeat", "aliens", "warnings", "-time_left,id"]),
}
_WAITS = ("wait", "fresh")


@pytest.fixture(scope="module")
def served():
    """Its `ssh` reaches nothing, and work can go only to `far`, so no made-up text is run."""
    with running_qherd() as qherd:
        write_program(qherd.cwd / "bin" / "ssh", "echo 'Connection refused' >&2; exit 255")
        qherd.env["PATH"] = f"{qherd.cwd / 'bin'}:{qherd.env['PATH']}"
        qherd.configure(clusters={"far": {"ssh": "far"}})
        client = qherd.start()
        client.wait(client.submit(["true"], cluster="local", array="1-2"))
        qherd.confined = client.add_token("confined", "administrator", clusters=["far"]).secret
        yield qherd


def operations(qherd):
    description = json.load(qherd.request("/api/v1/openapi.json"))
    for found in schemathesis.openapi.from_dict(description).get_all_operations():
        operation = found.ok()
        answers = json.dumps(description["paths"][operation.path][operation.method]["responses"])
        if "event-stream" not in answers and not operation.path.endswith(("/stop", "/current")):
            yield operation


def exercise(qherd, operation):
    modes = (operation.as_strategy(generation_mode=mode) for mode in GenerationMode)

    @settings(
        max_examples=EXAMPLES, suppress_health_check=list(HealthCheck), phases=[Phase.generate]
    )
    @given(st.one_of(*modes), st.fixed_dictionaries({}, optional=_REAL))
    def check(case, real):
        for part in (case.path_parameters, case.query) if operation.method == "get" else ():
            if isinstance(part, dict):
                part |= {name: value for name, value in real.items() if name in part}
        is_work = operation.method == "post" and operation.path.startswith("/api/v1/work")
        if isinstance(case.query, dict):
            case.query = {k: v for k, v in case.query.items() if k not in _WAITS}
            case.query |= (
                {"wait": 0} if operation.path.endswith(("/work", "/bulk")) and is_work else {}
            )
        if isinstance(case.body, dict):
            case.body.pop("wait", None)
            if operation.path == "/api/v1/clusters":
                case.body["ssh"] = "far"
        headers = {"Authorization": f"Bearer {qherd.confined if is_work else qherd.token}"}
        response = case.call(base_url=qherd.url, headers=headers, timeout=60)
        # 502 says that a cluster cannot be reached.
        assert response.status_code < 500 or response.status_code == 502, response.text
        if response.status_code < 300:
            case.validate_response(response, checks=[response_schema_conformance])

    check()


def test_no_request_causes_a_fault(served):
    faults = {}
    for operation in (tried := list(operations(served))):
        try:
            exercise(served, operation)
        except (Exception, BaseExceptionGroup) as error:
            faults[operation.label] = f"{error!r} {getattr(error, '__notes__', '')}"[:1500]
    assert len(tried) > 40 and not faults, "\n\n".join(map(": ".join, faults.items()))
