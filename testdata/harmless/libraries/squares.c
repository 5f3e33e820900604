/* A plugin with a thread-local variable. */
static __thread int total;

int add_square(int number) { return total += number * number; }
