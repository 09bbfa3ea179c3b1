"""The command itself, between a real PACS and DCMTK, set up as the manual says."""

import json
import re
import shutil
import subprocess
import sys
from io import BytesIO
from pathlib import Path

import pydicom
import pytest

from bagwise.workflows.predict import predict
from tests.support.listener import listening, write_heads
from tests.support.network import (
    DCMTK,
    HOST,
    ORTHANC,
    free_port,
    orthanc,
    predecessors_of,
    probability_in,
    wait_for,
)
from tests.support.outputs import rows_of

MANUAL = (Path(__file__).parents[3] / "docs/listen.md").read_text()
needs_dcmtk = pytest.mark.skipif(not all(DCMTK.values()), reason="DCMTK is not installed")


def dcmtk(program, port, *arguments):
    command = [DCMTK[program], HOST, str(port), *map(str, arguments)]
    subprocess.run(command, check=True, timeout=60, env={"TCP_NODELAY": "1"})


def block(language):
    return re.search(rf"^```{language}\n(.*?)^```", MANUAL, re.M | re.S)[1]


@needs_dcmtk
@pytest.mark.parametrize("proposal", ["--propose-implicit", "--propose-big", "--propose-deflated"])
def test_storescu(tmp_path, export, predicted, proposal):
    with listening(tmp_path) as listener:
        dcmtk("echoscu", listener.port)
        dcmtk("storescu", listener.port, proposal, "+sd", export[0] / "study-001")
        (row,) = listener.settled(1)
    assert row["probability"] == predicted[1]["probability"]


@needs_dcmtk
@pytest.mark.skipif(not (ORTHANC and shutil.which("cc")), reason="It needs Orthanc and cc")
def test_a_study_routed_from_orthanc_comes_back_with_the_probability_of_predict(tmp_path):
    (images,) = write_heads(tmp_path / "export", 1, size=128, slices=10)
    predict("starter", tmp_path / "export", tmp_path / "predicted", pictures=False)
    (expected,) = rows_of(tmp_path / "predicted/predictions.csv")

    port, pacs_port = free_port(), free_port()
    settings = json.loads(block("json"))
    settings["DicomModalities"]["bagwise"][2] = port
    settings["DicomModalities"]["scanner"] = ["STORESCU", HOST, 104]
    settings |= {"LuaScripts": [str(tmp_path / "route.lua")], "DicomAssociationCloseDelay": 1}
    # Without its condition, the script routes bagwise's own objects back too.
    script = re.sub(r"if .* then", "if true then", block("lua"))
    (tmp_path / "route.lua").write_text(script)
    command = [sys.executable, "-m", "bagwise", "listen", "starter", "-o", tmp_path / "live"]
    command += ["--port", str(port), "--allow", "ORTHANC", "--quiet-seconds", "3"]
    command += ["--send", f"ORTHANC@{HOST}:{pacs_port}"]
    log = tmp_path / "live/listen.log"

    def logged(text):
        assert listener.poll() is None
        return log.exists() and text in log.read_text()

    with orthanc(tmp_path, pacs_port, settings) as call, subprocess.Popen(command) as listener:
        try:
            wait_for(lambda: logged("Listening"), 180)
            for count, part in enumerate((images[:5], images[5:]), 1):
                dcmtk("storescu", pacs_port, "-aec", "ORTHANC", *(i.filename for i in part))
                wait_for(lambda count=count: logged(f"objects of result {count}"), 120)
            wait_for(lambda: logged("Ignored"))
            listener.terminate()
            assert listener.wait(60) == 0
        finally:
            listener.kill()
        assert len(json.loads(call("/studies"))) == 1
        stored = [
            pydicom.dcmread(BytesIO(call(f"/instances/{instance}/file")))
            for instance in json.loads(call("/instances"))
        ]
    ours = [dataset for dataset in stored if dataset.Manufacturer == "bagwise"]
    assert sorted(d.SeriesNumber for d in ours) == [9001, 9001, 9002, 9002, 9003, 9003, 9004]
    first, second = sorted((d for d in ours if d.Modality == "SR"), key=predecessors_of)
    assert predecessors_of(second) == [first.SOPInstanceUID]
    assert probability_in(second) == pytest.approx(float(expected["probability"]), abs=1e-5)
    (row,) = rows_of(tmp_path / "live/predictions.csv")
    assert float(row["probability"]) == pytest.approx(float(expected["probability"]), abs=1e-5)
    assert row["scan"] == images[0].StudyInstanceUID


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_the_systemd_unit_is_valid(tmp_path):
    unit = tmp_path / "bagwise.service"
    unit.write_text(block("ini").replace("/opt/bagwise/bin/bagwise", sys.executable))
    check = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (check.returncode, "bagwise.service" in check.stderr) == (0, False), check.stderr
