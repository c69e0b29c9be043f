"""What the Python drivers share. script_test.go describes their command line."""
import json
import signal
import sys
import threading

BOOTSTRAP = sys.argv[1]
TIMEOUT = 80  # seconds; less than the test's, so that the library's own error shows
KEY = b"key"
HEADERS = [("origin", b"itest")]


def answer(*values):
    for value in values:
        sys.stdout.write(f"> {value}\n")
    sys.stdout.flush()


def on_sigterm():
    """Returns an event that SIGTERM sets."""
    event = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: event.set())
    return event


def main(functions):
    functions[sys.argv[2]](*json.loads(sys.argv[3]))
