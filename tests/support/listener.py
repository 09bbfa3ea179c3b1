"""A listener in a thread of the test, and small studies to send to it."""

import re
import threading
from contextlib import contextmanager
from pathlib import Path

from bagwise.synthetic import heads
from bagwise.workflows.listen import listen
from tests.support.brightness import brightness_model
from tests.support.network import images_in, send, wait_for
from tests.support.outputs import rows_of


def write_heads(folder, count, **settings):
    """Each study's images, feet to head, with a name and numbers as a hospital has them."""
    truths = heads.write_studies(folder, count, **{"seed": 3, "size": 64, "slices": 8} | settings)
    studies = [images_in(Path(folder, truth.id)) for truth in truths]
    for number, images in enumerate(studies):
        for image in images:
            image.PatientName, image.PatientBirthDate = "Quillfeather^Odalys", "19470312"
            image.PatientID, image.AccessionNumber = f"MRN88421{number}", f"ACC55073{number}"
            image.save_as(image.filename)
    return studies


class Listener:
    """`lines` is this run's log."""

    def __init__(self, folder):
        self.folder, self.lines, self.errors, self.port = Path(folder), [], [], None

    def send(self, images, **options):
        return send(self.port, images, **options)

    def logged(self, pattern, count=1):
        """Wait until so many lines match, and give the last match."""

        def matches():
            assert not self.errors, self.errors
            return list(filter(None, (re.search(pattern, line) for line in self.lines.copy())))

        try:
            wait_for(lambda: len(matches()) >= count)
        except AssertionError as error:
            raise AssertionError("\n".join([f"No {pattern!r} in", *self.lines])) from error
        return matches()[-1]

    def settled(self, count):
        """Wait until so many quiet studies have been dealt with, and give the table."""
        self.logged(r"Study \d+: (result \d+ for|nothing new|its result stays)", count)
        return self.rows()

    def rows(self):
        return rows_of(self.folder / "predictions.csv")

    def spooled(self):
        return sorted(self.folder.glob("spool/images/*/*/*.dcm"))


@contextmanager
def listening(folder, model=None, **settings):
    listener, stop = Listener(folder), threading.Event()
    settings = {"port": 0, "quiet_seconds": 0.4, "pictures": False} | settings

    def run():
        try:
            listen(
                model or brightness_model(),
                folder,
                stop=stop,
                echo=listener.lines.append,
                **settings,
            )
        except BaseException as error:
            listener.errors.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        listener.port = int(listener.logged(r"Listening as \S+:(\d+)")[1])
        yield listener
    finally:
        stop.set()
        thread.join(60)
    assert not listener.errors
    assert not thread.is_alive()
