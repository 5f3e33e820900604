"""Crashes in a test of unittest, while threads wait for locks. Its core is what the fuzz target `python` edits."""

import sys
import threading
import unittest

import stacks

plain, reentrant = threading.Lock(), threading.RLock()


class Specimen(unittest.TestCase):
    def test_crash(self) -> None:
        with plain, reentrant:
            for lock in plain, reentrant:
                threading.Thread(target=lambda lock=lock: lock.acquire(), daemon=True).start()
            sys.argv[1:] = ["3"]
            stacks.main()


unittest.main()
