#include "scenario.h"

void tiny(void);
int shared_exit(int number), with_data(void);

FN void after(void) { WORK(); }

int main(void) {
    tiny();
    sink = shared_exit(2);
    after();
    printf("%d %d\n", sink, with_data());
    fflush(stdout);
    FAULT();
}
