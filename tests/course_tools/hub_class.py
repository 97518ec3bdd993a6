"""Students who log in to a hub at once. test_hub.py runs this where they have accounts."""

import asyncio
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import requests
from tornado.httpclient import HTTPRequest
from tornado.websocket import websocket_connect

from pydriver.deadline import wait_until

HUB = "http://127.0.0.1:8400"  # as the test's settings.py has it
OPEN = """
import getpass, glob, json, os, niclab
lab = niclab.connect()
a, b = lab.open("a0"), lab.open("a1")
a.send([getpass.getuser().encode().ljust(60)] * 100)
"""
LOOK = """
frames = b.receive(timeout=30, count=100) + b.receive(timeout=0.2)
print(json.dumps({
    "uid": os.getuid(),
    "senders": sorted({frame.decode().strip() for frame in frames}),
    "frames": len(frames),
    "labs": [os.stat(each).st_uid for each in glob.glob("/tmp/niclab-*/*.sock")],
    "folders": glob.glob("/home/*/niclab/labs"),
    "graded": niclab.grade("01-pci").file,
}))
"""


def is_up():
    try:
        return requests.get(f"{HUB}/hub/login").ok
    except requests.ConnectionError:
        return False


def log_in(name, password):
    session = requests.Session()
    session.get(f"{HUB}/hub/login")
    form = {"username": name, "password": password, "_xsrf": session.cookies["_xsrf"]}
    return session, session.post(f"{HUB}/hub/login", data=form).status_code


async def execute(url, headers, code):
    socket, printed = await websocket_connect(HTTPRequest(url, headers=headers, request_timeout=200)), ""
    header = {"msg_id": "1", "msg_type": "execute_request", "session": "s", "username": "", "version": "5.3"}
    message = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
    await socket.write_message(json.dumps(message | {"content": {"code": code, "silent": False}}))
    while reply := json.loads(await socket.read_message()):
        if reply["parent_header"].get("msg_id") == "1":
            assert reply["msg_type"] != "error", reply["content"]
            printed += reply["content"].get("text", "")
            if reply["content"].get("execution_state") == "idle":
                return printed


def study(name, neighbour, together):
    session, _ = log_in(name, f"{name}'s own")
    base = f"{HUB}/user/{name}"
    wait_until(lambda: "jupyter-config-data" in session.get(f"{base}/").text, "the server", 250)
    start = session.get(f"{base}/").url
    session.headers["X-XSRFToken"] = session.cookies.get("_xsrf", path=f"/user/{name}/")
    channels = f"{base}/api/kernels/{session.post(f'{base}/api/kernels').json()['id']}/channels"
    headers = dict(session.prepare_request(requests.Request("GET", channels)).headers)
    headers = {key: headers[key] for key in ("Cookie", "X-XSRFToken")}
    asyncio.run(execute(channels.replace("http", "ws", 1), headers, OPEN))
    together.wait(200)  # everyone now holds a0 and a1
    seen = json.loads(asyncio.run(execute(channels.replace("http", "ws", 1), headers, LOOK)))
    return seen | {"start": start, "neighbour": session.get(f"{HUB}/user/{neighbour}/lab").status_code}


def main(outsider, *names):
    wait_until(is_up, "the hub", 200)
    together = Barrier(len(names))
    with ThreadPoolExecutor(len(names)) as pool:
        seen = list(pool.map(study, names, names[1:] + names[:1], [together] * len(names)))
    refused = [log_in(outsider, f"{outsider}'s own")[1], log_in(names[0], "wrong")[1]]
    print(json.dumps({"students": dict(zip(names, seen, strict=True)), "refused": refused}))


if __name__ == "__main__":
    main(*sys.argv[1:])
