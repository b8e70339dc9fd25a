"""The preview window. It uses Tk, since headless OpenCV, which imports on every system, has no windows."""

import time
from typing import Any

import cv2
from PIL import Image

from yolo3.arrays import Pixels

_MAX_SCREEN_FRACTION = 0.85
_POLL_INTERVAL = 0.02  # seconds


class WindowClosed(KeyboardInterrupt):
    """The user closed the window. Outputs are finalized as after Ctrl-C."""


class Window:
    """A window that shows one image. Q, Escape and the close button make its methods raise `WindowClosed`."""

    def __init__(self, root: Any) -> None:
        import tkinter

        self._root = root
        self._view = tkinter.Label(root, borderwidth=0)
        self._view.pack(expand=True)
        self._is_close_requested = False
        self._is_key_pressed = False
        root.withdraw()  # It stays hidden until the first image.
        root.protocol("WM_DELETE_WINDOW", self._request_close)
        root.bind("<Key>", self._handle_key)

    @classmethod
    def open(cls) -> Window | None:
        """Return a new window, or None if there is no display or Python has no Tk."""
        try:
            import tkinter
        except ImportError:
            return None
        try:
            return cls(tkinter.Tk(className="yolo3"))
        except tkinter.TclError:
            return None

    def show(self, pixels: Pixels, title: str) -> None:
        """Show `pixels` under `title`, scaled down to fit the screen."""
        from PIL import ImageTk

        height, width = pixels.shape[:2]
        scale = _MAX_SCREEN_FRACTION * min(
            self._root.winfo_screenwidth() / width, self._root.winfo_screenheight() / height
        )
        size_wh = max(1, round(width * scale)), max(1, round(height * scale))
        resized = cv2.resize(pixels, size_wh, interpolation=cv2.INTER_AREA) if scale < 1 else pixels
        photo = ImageTk.PhotoImage(Image.fromarray(resized), master=self._root)
        self._view.configure(image=photo)
        self._photo = photo  # Tk keeps no reference to it.
        self._root.title(title)
        if self._root.state() == "withdrawn":
            self._root.deiconify()
        self.handle_events()

    def wait_until(self, deadline: float) -> None:
        """Handle events until `time.monotonic()` reaches `deadline`."""
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            time.sleep(min(remaining_seconds, _POLL_INTERVAL))
            self.handle_events()

    def wait_for_key(self) -> None:
        """Handle events until a key is pressed."""
        self._is_key_pressed = False
        while not self._is_key_pressed:
            self.wait_until(time.monotonic() + _POLL_INTERVAL)

    def handle_events(self) -> None:
        """Process the pending events, and raise `WindowClosed` if one of them closed the window."""
        self._root.update()
        if self._is_close_requested:
            self._is_close_requested = False
            raise WindowClosed

    def close(self) -> None:
        self._root.destroy()

    def _handle_key(self, event: Any) -> None:
        self._is_key_pressed = True
        if event.keysym in ("q", "Q", "Escape"):
            self._request_close()

    def _request_close(self) -> None:
        self._is_close_requested = True
        self._root.withdraw()
