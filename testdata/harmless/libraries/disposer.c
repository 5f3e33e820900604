/* A library that compares a function with `free`, as cJSON does, and that uses a name of libc's for something else. */
void free(void *block);

int is_free(void (*function)(void *)) { return function == free; }

double product(double first, double second) __asm__("valloc");
double product(double first, double second) { return first * second; }
