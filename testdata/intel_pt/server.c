/* Serves ten requests, logs the number of each, and crashes in the C library while it replies to the last. */
#include "value.h"

static char reply_text[64];
static volatile size_t reply_size = 16;
static char *volatile destination = reply_text;

FN void checksum(void) { for (int i = 0; i < 20; i++) WORK(); }
FN void parse(void) { for (int i = 0; i < 10; i++) checksum(); WORK(); }
FN void reply(void) { memset(destination, 'x', reply_size); WORK(); }
FN void drop_buffer(void) { destination = NULL; }
FN void handle(int number) { PTWRITE(number); parse(); reply(); WORK(); }
FN void serve(void) {
    for (int number = 1; number <= 10; number++) {
        if (number == 10) drop_buffer();
        handle(number);
    }
    WORK();
}
int main(void) { serve(); return sink; }
