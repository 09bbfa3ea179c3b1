"""`listen` under kills and an outage, and its memory, latency and speed of receiving.

python -m benchmarks.listening [endurance|memory|latency|receiving ...]

Everything runs on loopback. `latency` and `receiving` need DCMTK's `storescu`.
"""

import hashlib
import multiprocessing
import os
import random
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import psutil

from bagwise.synthetic import heads
from bagwise.tasks.hemorrhage.task import Hemorrhage
from bagwise.workflows.listen import listen
from bagwise.workflows.listening import scoring, status  # noqa: F401  (for PRELOADED)
from bagwise.workflows.predict import predict
from tests.support.brightness import brightness_model
from tests.support.dicom import make_uid
from tests.support.network import (
    DCMTK,
    HOST,
    Pacs,
    associate,
    free_port,
    images_in,
    probability_in,
    rejected_by,
    rejections_in,
    send,
    wait_for,
)
from tests.support.outputs import rows_of

STUDIES, SENDERS, KILLS = 200, 4, 20
QUIET_SECONDS = 1
PRELOADED = ("bagwise", "tests", "highdicom", "psutil", "scipy.ndimage")


def cheap_model():
    return brightness_model(Hemorrhage(image_size=64, windows="40/80"), offset=-2)


def small_studies(folder, count):
    truths = heads.write_studies(folder, count, seed=0, size=64, slices=8)
    return [images_in(folder / truth.id) for truth in truths]


def serve(folder, port, address):
    listen(cheap_model(), folder, port=port, send=address, quiet_seconds=QUIET_SECONDS)


def start_listener(*arguments):
    """Forked from a process that has the imports behind it, so that the kills hit real work."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([name for name in sys.modules if name.startswith(PRELOADED)])
    process = context.Process(target=serve, args=arguments, daemon=True)
    process.start()
    return process


def is_open(port):
    with suppress(OSError), socket.create_connection((HOST, port), 5):
        return True
    return False


def deliver(port, images, acknowledged):
    """As a scanner does: an image is sent until it is acknowledged, and then never again."""
    waiting, deadline = list(images), time.monotonic() + 300
    while waiting:
        assert time.monotonic() < deadline
        association = associate(port, waiting)
        with suppress(RuntimeError):  # The association has ended.
            while waiting and association.send_c_store(waiting[0]).get("Status") == 0:
                acknowledged.append(waiting.pop(0))
                time.sleep(0.05)
        association.release()
        time.sleep(0.1)


def endurance(folder):
    studies, live = small_studies(folder / "export", STUDIES), folder / "live"
    predict(cheap_model(), folder / "export", folder / "predicted", pictures=False)
    uids = [images[0].StudyInstanceUID for images in studies]
    expected = dict(zip(uids, rows_of(folder / "predicted/predictions.csv"), strict=True))
    # Every fifth study's upper half comes late, and every tenth study is sent twice.
    parts = [(n, images[:4] if n % 5 == 0 else images) for n, images in enumerate(studies)]
    parts += [(n + 30, images[4:]) for n, images in enumerate(studies) if n % 5 == 0]
    parts += [(n + 30, images) for n, images in enumerate(studies) if n % 10 == 1]
    parts = [images for _, images in sorted(parts, key=lambda part: part[0])]
    total, acknowledged = sum(map(len, parts)), []
    port, pacs, chance = free_port(), Pacs(), random.Random(0)

    with ExitStack() as destination, ThreadPoolExecutor(SENDERS) as senders:
        destination.enter_context(pacs.running())
        listener = start_listener(live, port, pacs.address)
        sent = [senders.submit(deliver, port, images, acknowledged) for images in parts]
        for kill in range(1, KILLS + 1):
            wait_for(lambda kill=kill: len(acknowledged) >= total * kill / (KILLS + 1), 300)
            wait_for(lambda: is_open(port))
            time.sleep(chance.uniform(0, 3 * QUIET_SECONDS) * (kill % 2))
            listener.kill()
            listener.join()
            if kill == 7:
                destination.close()
                outage = time.monotonic()
            if kill == 13:
                destination.enter_context(pacs.running())
                outage = time.monotonic() - outage
            listener = start_listener(live, port, pacs.address)
        for future in sent:
            future.result()
        wait_until_idle(live)
        listener.kill()

    def content(image):
        return image.SOPInstanceUID, hashlib.sha256(image.PixelData).digest()

    lost = set(map(content, acknowledged)) - set(map(content, images_in(live / "spool/images")))
    rows, reports = rows_of(live / "predictions.csv"), pacs.current_reports()
    columns = ("probability", "prediction", "top_slices")
    equal = sum(all(row[c] == expected[row["scan"]][c] for c in columns) for row in rows)
    agreeing = sum(
        abs(probability_in(report) - float(expected[report.StudyInstanceUID]["probability"])) < 1e-6
        for report in reports
    )
    notes = rejections_in(pacs.objects)
    gone = {uid for note in notes for uid in (note.SOPInstanceUID, *rejected_by(note))}
    standing = {dataset.SOPInstanceUID for dataset in pacs.objects} - gone
    repeats = len(pacs.offers) - len(set(pacs.offers))
    replaced = len((live / "history.jsonl").read_bytes().splitlines()) - len(rows)
    print(f"{STUDIES} studies, {SENDERS} senders, {KILLS} kills, an outage of {outage:.0f} s")
    print(f"  acknowledged images: {len(acknowledged):,}, lost: {len(lost)}")
    print(f"  rows: {len(rows)}, equal to predict's: {equal}, replaced on the way: {replaced}")
    print(f"  verdicts: {dict(Counter(row['prediction'] for row in rows))}")
    print(f"  current reports in the PACS: {len(reports)}, with predict's probability: {agreeing}")
    print(f"  objects that are not withdrawn: {len(standing)}")
    print(f"  objects that were sent again under the same UID: {repeats}")
    assert not lost
    assert len(rows) == equal == len(reports) == agreeing == len(standing) / 3 == STUDIES


def wait_until_idle(live):
    waiting = "SELECT 1 FROM studies WHERE pending UNION SELECT 1 FROM objects WHERE due"
    with closing(sqlite3.connect(live / "spool/state.sqlite")) as database:
        wait_for(lambda: time.sleep(1) or not database.execute(waiting).fetchall(), 1800)


def memory(folder):
    studies, live = small_studies(folder / "export", 10), folder / "live"
    port, pacs, count = free_port(), Pacs(), 2 * STUDIES
    pacs.answer = lambda dataset: pacs.objects.clear() or 0
    with pacs.running():
        listener = start_listener(live, port, pacs.address)
        wait_for(lambda: is_open(port))
        for number in range(1, count + 1):
            images = studies[number % len(studies)]
            for image in images:
                image.StudyInstanceUID = make_uid(number)
            assert set(send(port, images)) == {0}
            if number % 50 == 0:
                wait_until_idle(live)
                megabytes = psutil.Process(listener.pid).memory_info().rss / 1e6
                print(f"memory after {number} studies: {megabytes:.1f} MB", flush=True)
        listener.kill()


@contextmanager
def running(port, *arguments):
    command = [sys.executable, "-m", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: is_open(port), 300)
            yield psutil.Process(process.pid)
        finally:
            process.kill()


def storescu(port, *folders):
    """Send the folders at once, each from a process of its own."""
    command = [DCMTK["storescu"], HOST, str(port), "+sd"]
    senders = [subprocess.Popen([*command, f], env={"TCP_NODELAY": "1"}) for f in folders]
    assert [sender.wait(300) for sender in senders] == [0] * len(folders)


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def latency(folder):
    truths = heads.write_studies(folder / "export", 6, seed=0, size=512, slices=36)
    port, pacs, table = free_port(), Pacs(), folder / "live/predictions.csv"
    command = ["bagwise", "listen", "starter", "-o", folder / "live", "--port", port]
    command += ["--send", pacs.address, "--quiet-seconds", QUIET_SECONDS]
    with pacs.running(), running(port, *command) as listener:
        for count, truth in enumerate(truths, 1):
            storescu(port, folder / "export" / truth.id)
            quiet, before = time.monotonic() + QUIET_SECONDS, cpu_seconds(listener)
            wait_for(lambda count=count: len(rows_of(table)) == count)
            ready, work = time.monotonic() - quiet, cpu_seconds(listener) - before
            wait_for(lambda count=count: len(pacs.objects) == 3 * count)
            print(
                f"study {count}: in the table {ready:.2f} s after the quiet time ({work:.2f} s of "
                f"CPU), in the PACS after {time.monotonic() - quiet:.2f} s"
            )


def receiving(folder):
    truths = heads.write_studies(folder / "export", SENDERS, seed=0, size=512, slices=36)
    folders = [folder / "export" / truth.id for truth in truths]
    ports = {name: free_port() for name in ("listen", "storescp", "storescp, PDUs of 1 MiB")}
    ours, plain, tuned = ports.values()
    theirs = ["--bind-address", HOST, "--output-directory", folder / "stored"]
    commands = [
        [
            "bagwise",
            "listen",
            "starter",
            "-o",
            folder / "live",
            "--quiet-seconds",
            3600,
            "--port",
            ours,
        ],
        ["pynetdicom", "storescp", plain, *theirs],
        ["pynetdicom", "storescp", tuned, *theirs, "--max-pdu", 2**20],
    ]
    with ExitStack() as stack:
        servers = zip(ports.items(), commands, strict=True)
        processes = {name: stack.enter_context(running(port, *c)) for (name, port), c in servers}
        for senders in (1, SENDERS):
            rates, costs = ({name: [] for name in ports} for _ in range(2))
            for _ in range(7):
                for name, port in ports.items():
                    os.sync()
                    started, before = time.perf_counter(), cpu_seconds(processes[name])
                    storescu(port, *folders[:senders])
                    rates[name].append(36 * senders / (time.perf_counter() - started))
                    costs[name].append((cpu_seconds(processes[name]) - before) / 36 / senders)
            for name in ports:
                rate, cost = statistics.median(rates[name]), statistics.mean(costs[name])
                print(
                    f"{senders} at once, {name}: {rate:.0f} images/s, {1e3 * cost:.1f} ms CPU each"
                )


def main():
    parts = {part.__name__: part for part in (endurance, memory, latency, receiving)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
