"""A wheel holds all that qherd needs away from its checkout."""

import subprocess
import sys
import zipfile

from tests.manual import ROOT


def test_the_wheel_runs_a_job_and_serves_the_page(qherd, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    [wheel], site = tmp_path.glob("*.whl"), tmp_path / "site"
    zipfile.ZipFile(wheel).extractall(site)

    def files_in(package):
        found = (path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc")
        return {path.relative_to(package) for path in found}

    assert files_in(site / "qherd") == files_in(ROOT / "src/qherd")
    qherd.env["PYTHONPATH"] = str(site)
    qherd.start()
    where = "import qherd; print(qherd.__file__)"
    printed = qherd.run("submit", "--wait", "--", sys.executable, "-c", where).stdout
    assert f"{site}/qherd/__init__.py" in printed
    assert b"<title>" in qherd.request("/").read()
