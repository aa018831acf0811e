"""Drivers for one page of a headless browser, with real mouse and key events and no network."""

import base64
import json
import os
import select
import shutil
import socket
import subprocess
import time
lazy import fcntl  # POSIX only

TIMEOUT_SECONDS = 60
DEFAULT_VIEWPORT = (1100, 750)
CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--mute-audio",
    "--remote-debugging-pipe",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
FIREFOX_PREFERENCES = {
    "marionette.port": 0,  # any free port on the loopback interface
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
    "media.volume_scale": "0.0",
    "browser.download.folderList": 2,
    "browser.download.alwaysOpenPanel": False,
}
# For each named key: the Windows virtual key code, which Chromium needs, and the WebDriver code.
KEY_CODES = {
    "Enter": (13, "\ue006"),
    "Shift": (16, "\ue008"),
    "Control": (17, "\ue009"),
    "Escape": (27, "\ue00c"),
    "End": (35, "\ue010"),
    "Home": (36, "\ue011"),
    "ArrowLeft": (37, "\ue012"),
    "ArrowUp": (38, "\ue013"),
    "ArrowRight": (39, "\ue014"),
    "ArrowDown": (40, "\ue015"),
}


def start_browser(name, directory):
    """Start "chromium" or "firefox" with its profile in `directory`. None: it is not installed."""
    page_class, alternative_name = {
        "chromium": (ChromiumPage, "chromium-browser"),
        "firefox": (FirefoxPage, "firefox-esr"),
    }[name]
    executable = shutil.which(name) or shutil.which(alternative_name)
    return executable and page_class(executable, directory)


def wait_until(predicate, description):
    """Poll `predicate`, and return its first truthy value."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := predicate()):
        assert time.monotonic() < deadline, f"timed out waiting until: {description}"
        time.sleep(0.02)
    return value


def build_query(selector):
    """Return the JavaScript expression for the first element that matches `selector`."""
    return f"document.querySelector({selector!r})"


class Page:
    """The operations that are common to both browsers. Positions are fractions of an element."""

    def __init__(self, directory):
        self._profile_directory = directory / "profile"
        self._download_directory = directory / "Downloads"

    def wait_until(self, expression):
        wait_until(lambda: self.evaluate(expression), expression)

    def wait_for_download(self, file_name):
        """Return the path of a downloaded text file, once it is complete."""
        path = self._download_directory / file_name
        wait_until(lambda: path.exists() and path.read_bytes().endswith(b"\n"), f"{path} is saved")
        return path

    def get_property(self, selector, name):
        return self.evaluate(f"{build_query(selector)}.{name}")

    def get_texts(self, selector):
        """Return the text of each matching element, without bidirectional isolates."""
        elements = f"[...document.querySelectorAll({selector!r})]"
        texts = self.evaluate(f"{elements}.map((element) => element.textContent)")
        return [text.replace("\u2068", "").replace("\u2069", "") for text in texts]

    def get_point(self, selector, x_fraction=0.5, y_fraction=0.5):
        box = self.get_property(selector, "getBoundingClientRect().toJSON()")
        x, y = box["x"] + x_fraction * box["width"], box["y"] + y_fraction * box["height"]
        return round(x), round(y)

    def click_element(self, selector, x_fraction=0.5, y_fraction=0.5):
        self._send_mouse_gesture([self.get_point(selector, x_fraction, y_fraction)])

    def drag_horizontally(self, selector, start_fraction, end_fraction, hold_shift=False):
        fractions = start_fraction, (start_fraction + end_fraction) / 2, end_fraction
        points = [self.get_point(selector, fraction) for fraction in fractions]
        self._send_mouse_gesture(points, hold_shift)

    def press_keys(self, *keys):
        """Press characters or named keys in turn: `press_keys(*"Ada", "Enter", "Shift+D")`."""
        for key in keys:
            self._send_key_combination(key.split("+") if len(key) > 1 else [key])


class ChromiumPage(Page):
    """Uses the DevTools protocol over a pipe, which opens no port."""

    def __init__(self, executable, directory):
        super().__init__(directory)
        child_read_fd, self._command_fd = os.pipe()
        self._reply_fd, child_write_fd = os.pipe()
        # Resolve the lazy import here, because importing between fork and exec can deadlock.
        control_fd, duplicate_command = fcntl.fcntl, fcntl.F_DUPFD

        def remap_pipes():  # Chromium reads descriptor 3 and writes descriptor 4
            copies = [
                control_fd(fd, duplicate_command, 5) for fd in (child_read_fd, child_write_fd)
            ]
            for target_fd, copy_fd in enumerate(copies, start=3):
                os.dup2(copy_fd, target_fd)

        sandbox_flags = ["--no-sandbox"] if os.geteuid() == 0 else []
        profile_flag = f"--user-data-dir={self._profile_directory}"
        self._process = subprocess.Popen(
            [executable, *CHROMIUM_FLAGS, *sandbox_flags, profile_flag, "about:blank"],
            preexec_fn=remap_pipes,
            close_fds=False,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        os.close(child_read_fd)
        os.close(child_write_fd)
        self._buffer, self._session, self._events = b"", {}, []
        download_path = str(self._download_directory)
        self.send_command(
            "Browser.setDownloadBehavior", behavior="allow", downloadPath=download_path
        )
        target = self.send_command("Target.createTarget", url="about:blank")
        self._session = self.send_command("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.send_command(f"{domain}.enable")
        self.resize_viewport(*DEFAULT_VIEWPORT)

    def close(self):
        os.close(self._command_fd)  # Chromium exits at the end of its input
        self._process.wait(TIMEOUT_SECONDS)
        os.close(self._reply_fd)

    def send_command(self, method, **params):
        command = {"id": 1, "method": method, "params": params, **self._session}
        os.write(self._command_fd, json.dumps(command).encode() + b"\0")
        while "id" not in (message := self._read_message()):
            self._events.append(message)
        assert "result" in message, message
        return message["result"]

    def open_file(self, path):
        self._events.clear()
        self.send_command("Page.navigate", url=path.absolute().as_uri())
        self.wait_until("document.readyState === 'complete'")

    def resize_viewport(self, width, height):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.send_command("Emulation.setDeviceMetricsOverride", **metrics)

    def evaluate(self, expression):
        reply = self.send_command("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def send_key_down(self, key, code, is_repeat=False):
        """Press the physical key `code`, which the layout maps to the character `key`."""
        event = {"key": key, "code": code, "text": key, "autoRepeat": is_repeat}
        self.send_command("Input.dispatchKeyEvent", type="keyDown", **event)

    def set_input_file(self, selector, path):
        element = self.send_command("Runtime.evaluate", expression=build_query(selector))["result"]
        self.send_command("DOM.setFileInputFiles", objectId=element["objectId"], files=[str(path)])

    def take_screenshot(self):
        """Return the viewport as PNG bytes."""
        return base64.b64decode(self.send_command("Page.captureScreenshot")["data"])

    def get_errors(self):
        """Return the page's script errors, blocked or failed loads, and non-local requests."""
        return [
            event
            for event in self._events
            if event["method"] in ("Runtime.exceptionThrown", "Log.entryAdded")
            or (
                event["method"] == "Network.requestWillBeSent"
                and not event["params"]["request"]["url"].startswith(("file:", "data:", "blob:"))
            )
        ]

    def _read_message(self):
        while b"\0" not in self._buffer:
            is_readable = select.select([self._reply_fd], [], [], TIMEOUT_SECONDS)[0]
            assert is_readable, "timed out waiting for a reply from Chromium"
            chunk = os.read(self._reply_fd, 1 << 20)
            assert chunk, "Chromium has exited"
            self._buffer += chunk
        message, _, self._buffer = self._buffer.partition(b"\0")
        return json.loads(message)

    def _send_mouse_gesture(self, points, hold_shift=False):
        moves = [("mouseMoved", point) for point in points[1:]]
        events = [("mousePressed", points[0]), *moves, ("mouseReleased", points[-1])]
        state = {"button": "left", "buttons": 1, "clickCount": 1, "modifiers": 8 * hold_shift}
        for event_type, (x, y) in events:
            self.send_command("Input.dispatchMouseEvent", type=event_type, x=x, y=y, **state)

    def _send_key_combination(self, keys):
        *modifiers, key = keys
        event = {"key": key, "modifiers": 2 * ("Control" in modifiers) + 8 * ("Shift" in modifiers)}
        event |= {"windowsVirtualKeyCode": KEY_CODES[key][0]} if key in KEY_CODES else {}
        text = {"Enter": "\r"}.get(key, "") if key in KEY_CODES else key
        self.send_command("Input.dispatchKeyEvent", type="keyDown", text=text, **event)
        self.send_command("Input.dispatchKeyEvent", type="keyUp", **event)


class FirefoxPage(Page):
    """Uses Marionette, the WebDriver protocol that is built into Firefox."""

    def __init__(self, executable, directory):
        super().__init__(directory)
        profile_directory = self._profile_directory
        profile_directory.mkdir()
        self._download_directory.mkdir()
        preferences = FIREFOX_PREFERENCES | {"browser.download.dir": str(self._download_directory)}
        (profile_directory / "user.js").write_text(
            "".join(
                f"user_pref({json.dumps(name)}, {json.dumps(value)});\n"
                for name, value in preferences.items()
            )
        )
        self._process = subprocess.Popen(
            [
                executable,
                "--headless",
                "--marionette",
                "--no-remote",
                "--profile",
                profile_directory,
            ],
            env=os.environ | {"HOME": str(directory)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        try:
            port_path = profile_directory / "MarionetteActivePort"
            port = wait_until(
                lambda: port_path.exists() and port_path.read_text(), "Firefox starts"
            )
            self._socket = socket.create_connection(("127.0.0.1", int(port)), TIMEOUT_SECONDS)
            self._reply_stream = self._socket.makefile("rb")
            self._read_message()  # the handshake
            self.send_command("NewSession")
            self.resize_viewport(*DEFAULT_VIEWPORT)
        except BaseException:
            self._process.kill()
            raise

    def close(self):
        self._reply_stream.close()
        self._socket.close()
        self._process.terminate()
        self._process.wait(TIMEOUT_SECONDS)

    def send_command(self, method, **params):
        command = json.dumps([0, 1, f"WebDriver:{method}", params]).encode()
        self._socket.sendall(b"%d:%s" % (len(command), command))
        _, _, error, reply = self._read_message()
        assert error is None, error
        return reply.get("value") if isinstance(reply, dict) else reply

    def open_file(self, path):
        self.send_command("Navigate", url=path.absolute().as_uri())
        self.evaluate("(window.errors = [], window.onerror = (error) => { errors.push(error) }, 0)")

    def resize_viewport(self, width, height):
        margins = self.evaluate("[outerWidth - innerWidth, outerHeight - innerHeight]")
        self.send_command("SetWindowRect", width=width + margins[0], height=height + margins[1])

    def evaluate(self, expression):
        return self.send_command("ExecuteScript", script=f"return {expression}", args=[])

    def set_input_file(self, selector, path):
        reference = self.send_command("FindElement", using="css selector", value=selector)
        (element_id,) = reference.values()
        self.send_command("ElementSendKeys", id=element_id, text=str(path))

    def take_screenshot(self):
        """Return the viewport as PNG bytes."""
        return base64.b64decode(self.send_command("TakeScreenshot", full=False))

    def get_errors(self):
        """Return the script errors since the page finished loading."""
        return self.evaluate("window.errors")

    def _read_message(self):
        length_digits = b""
        while (digit := self._reply_stream.read(1)) != b":":
            assert digit, "Firefox has exited"
            length_digits += digit
        return json.loads(self._reply_stream.read(int(length_digits)))

    def _send_mouse_gesture(self, points, hold_shift=False):
        first_move, *moves = ({"type": "pointerMove", "x": x, "y": y} for x, y in points)
        press, release = ({"type": name, "button": 0} for name in ("pointerDown", "pointerUp"))
        self._send_actions(
            "key", [{"type": "keyDown", "value": KEY_CODES["Shift"][1]}] * hold_shift
        )
        self._send_actions("pointer", [first_move, press, *moves, release])
        self.send_command("ReleaseActions")

    def _send_key_combination(self, keys):
        codes = [KEY_CODES[key][1] if key in KEY_CODES else key for key in keys]
        actions = [{"type": name, "value": code} for name in ("keyDown", "keyUp") for code in codes]
        self._send_actions("key", actions)

    def _send_actions(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self.send_command("PerformActions", actions=[source])
