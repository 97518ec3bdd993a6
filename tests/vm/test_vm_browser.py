"""A browser on the host, and notebooks on the guest's real ports, through Vagrant's forwarded port."""

import pytest
from notebook_browser import chromium, notebook
from notebook_server import Server
from playwright.sync_api import expect
from vm import student
from widget_user import FRAME

pytestmark = [
    pytest.mark.vm,
    pytest.mark.browser,
    pytest.mark.skipif(not chromium(), reason="Chromium is not on PATH"),
]


def test_the_first_notebook_sends_a_frame_at_the_printed_address(vm):
    student.sends_the_first_frame(vm)


@pytest.mark.long
def test_widgets_on_the_vms_ports(vm):
    origin, token = vm.jupyter_url().split("/?token=")
    with notebook(Server(origin, "/lab", token), patience=300_000) as book:
        widget = book.show(
            "import niclab; lab = niclab.connect(); a, b = lab.open('a0'), lab.open('a1'); niclab.explore(b)"
        )
        expect(widget.locator("header")).not_to_contain_text("embedded")
        widget.get_by_role("button", name="queue_select").click()
        bit = widget.get_by_role("button", name="bit 3", exact=True)
        bit.click()
        expect(bit).to_have_attribute("aria-pressed", "true")
        assert book.value("b.regs.queue_select & 8") == "8"
        widget.get_by_role("tab", name="Rings").click()
        widget.get_by_role("button", name="rx", exact=True).click()
        book.run(f"a.send([{FRAME!r}])")
        expect(widget.get_by_role("img", name="Used ring")).to_contain_text("used.idx 1")
        book.run("lab.close()")
        assert book.hosts == {origin.removeprefix("http://")}
