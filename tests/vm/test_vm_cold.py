"""The first `vagrant up` as a student has it: the guest downloads, installs and builds everything itself."""

import pytest
from vm import cloud_image, student

pytestmark = [pytest.mark.vm, pytest.mark.browser, pytest.mark.long]


def test_from_debians_image_to_a_frame_in_the_first_notebook(new_lab):
    lab = new_lab(cloud_image.stock)
    lab.serve_packages()
    vm = lab.use()
    printed = (lab.sandbox.folder / "printed").read_text()
    for step in "Installing bubblewrap build-essential", "installing JupyterLab", "building the driver":
        assert step in printed
    student.sends_the_first_frame(vm)
    assert vm.run("systemctl --failed --no-legend").stdout == ""
