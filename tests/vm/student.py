"""What a student does first after `vagrant up`."""

from contextlib import suppress

from notebook_browser import browser_page, call
from notebook_server import Server
from playwright.sync_api import expect

PATIENCE = 300_000  # ms, for an emulated CPU


def sends_the_first_frame(vm, screenshot=None):
    """Open the printed address, go from the home page to the first notebook, and run a cell."""
    address = vm.jupyter_url()
    with browser_page(patience=PATIENCE) as page:
        page.goto(address)
        with page.expect_websocket(lambda socket: "/api/kernels/" in socket.url):
            page.locator(".niclab-home [data-name='00-start'] > a").click()
        expect(page).to_have_title("00-start.ipynb - JupyterLab")
        cell = page.locator(".jp-Notebook .jp-CodeCell").first
        for _ in range(30):  # JupyterLab drops a cell that is run before its session is ready.
            cell.locator(".cm-content").click()
            page.keyboard.press("Control+Enter")
            with suppress(AssertionError):
                expect(cell.locator(".jp-InputPrompt")).not_to_have_text("[ ]:", timeout=10_000)
                break
        expect(cell.locator(".jp-InputPrompt")).to_have_text("[1]:")
        printed = cell.locator(".jp-OutputArea").inner_text()
        assert "sysfs" in printed and "[b'Any 14 bytes or more will do as a frame." in printed, printed
        if screenshot:
            page.screenshot(path=screenshot)
    origin, token = address.split("/?token=")
    server = Server(origin, "/lab", token)
    for session in server.api("sessions"):
        call(server, "DELETE", f"sessions/{session['id']}")
