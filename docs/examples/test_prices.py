import ctypes

prices = ctypes.CDLL("./libprices.so")


def total(items: list[int]) -> int:
    result = 0
    for item in items:
        result += prices.price_of(item)
    return result


def test_empty_cart() -> None:
    assert total([]) == 0


def test_one_item() -> None:
    assert total([3]) == 250
