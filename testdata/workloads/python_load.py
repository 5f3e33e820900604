"""A load for an interpreter that was not rebuilt: calls, objects, text and sorting. Usage: python_load.py ROUNDS"""

import heapq
import json
import re
import sys


class Order:
    def __init__(self, number: int) -> None:
        self.number = number
        self.customer = f"customer-{number * 7919 % 503}"
        self.prices = [(number * item) % 97 / 4 for item in range(1, 7)]

    def total(self) -> float:
        return sum(self.prices)


def settle(count: int) -> int:
    orders = [Order(number) for number in range(count)]
    owed: dict[str, float] = {}
    for order in orders:
        owed[order.customer] = owed.get(order.customer, 0) + order.total()
    ledger = json.dumps([vars(order) for order in heapq.nlargest(count // 2, orders, key=Order.total)])
    names = sorted(set(re.findall(r"customer-\d+", ledger)), key=owed.__getitem__)
    return len(names) + len(json.loads(ledger))


print(sum(settle(2000) for _ in range(int(sys.argv[1]))))
