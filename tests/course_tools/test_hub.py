"""A real JupyterHub, with its own accounts and passwords."""

import json
from pathlib import Path

import pytest
from namespaces import run_apart

NAMES = ["ada", "bo", "cy"]
SCRIPT = f"""
groupadd niclab
for name in {" ".join(NAMES)}; do useradd --create-home --groups niclab $name; done
useradd --create-home guest
for name in guest {" ".join(NAMES)}; do echo "$name:$name's own"; done | chpasswd
mkdir hub
echo 'c.JupyterHub.bind_url = "http://127.0.0.1:8400"' >hub/settings.py
niclab hub hub >&2 &
python /mnt/client guest {" ".join(NAMES)}
"""


@pytest.mark.slow
def test_students_work_at_once_each_in_a_lab_and_a_folder_of_their_own():
    result = json.loads(run_apart(SCRIPT, client=Path(__file__).with_name("hub_class.py")))
    assert result["refused"] == [403, 403]
    assert len({seen["uid"] for seen in result["students"].values()} - {0}) == len(NAMES)
    for name, seen in result["students"].items():
        assert (seen["senders"], seen["frames"]) == ([name], 100)
        assert (seen["labs"], seen["folders"]) == ([seen["uid"]], [f"/home/{name}/niclab/labs"])
        assert seen["graded"].startswith(f"/home/{name}/niclab/") and "00-start.ipynb" in seen["start"]
        assert seen["neighbour"] in (403, 404)
