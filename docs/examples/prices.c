/* A library that test_prices.py calls. It forgets to load its table. */
static int *table;

void load_prices(int *prices) { table = prices; }

int price_of(int item) { return table[item]; }
