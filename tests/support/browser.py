"""Headless Chromium, driven through its DevTools pipe. It can resolve no host."""

import base64
import itertools
import json
import os
import select
import subprocess

from support.launching import DEADLINE
from support.machines import require_programs

FLAGS = [
    "--headless",
    "--no-sandbox",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--remote-debugging-pipe",
]


class Browser:
    def __init__(self, folder, hosts="MAP * ~NOTFOUND"):
        (chromium,) = require_programs("chromium", "chromium")
        flags = [*FLAGS, f"--host-resolver-rules={hosts}", f"--user-data-dir={folder}"]
        # It reads descriptor 3, and writes 4.
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", chromium, *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.numbers, self.unread, self.events, self.session = itertools.count(), b"", [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in "Page", "Network", "Log", "Runtime":
            self.call(f"{domain}.enable")

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], DEADLINE)[0], "Chromium is silent"
            block = os.read(self.process.stdout.fileno(), 1 << 20)
            assert block, "Chromium has ended"
            self.unread += block
        message, _, self.unread = self.unread.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

    def call(self, method, **params):
        request = {"id": next(self.numbers), "method": method, "params": params} | self.session
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while (reply := self.receive()).get("id") != request["id"]:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def heard(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def open(self, url, width=1200, scheme="light"):
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("Emulation.setEmulatedMedia", features=features)
        self.events = []
        self.call("Page.navigate", url=url)
        while not self.heard("Page.loadEventFired"):
            self.receive()

    def evaluate(self, expression):
        options = {"returnByValue": True, "awaitPromise": True}
        reply = self.call("Runtime.evaluate", expression=expression, **options)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def each(self, selector, expression="e.innerText"):
        return self.evaluate(
            f"[...document.querySelectorAll({json.dumps(selector)})].map(e => {expression})"
        )

    def point_at(self, selector):
        box = "(e.scrollIntoView(), e.getBoundingClientRect().toJSON())"
        place = self.each(selector, box)[-1]
        x, y = place["x"] + place["width"] / 2, place["y"] + place["height"] / 2
        self.call("Input.dispatchMouseEvent", type="mouseMoved", x=x, y=y)

    def screenshot(self, path):
        reply = self.call("Page.captureScreenshot", captureBeyondViewport=True)
        path.write_bytes(base64.b64decode(reply["data"]))

    def close(self):
        self.session = {}
        self.call("Browser.close")
        self.process.communicate(timeout=DEADLINE)
