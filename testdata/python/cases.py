"""Tests for pytest and for unittest."""

import os
import unittest

import shop


class Prices:
    def test_lookup(self) -> None:
        shop.lookup(1)


class PriceTest(Prices, unittest.TestCase):
    def test_count(self) -> None:
        assert shop.count_stock() == 0


def pytest_generate_tests(metafunc: object) -> None:
    if "item" in getattr(metafunc, "fixturenames", []):
        metafunc.parametrize("item", ["green tea"])  # type: ignore[attr-defined]


def test_by_name(item: str) -> None:
    shop.lookup(len(item))


def test_without_environment() -> None:
    os.environ.clear()
    shop.lookup(2)
