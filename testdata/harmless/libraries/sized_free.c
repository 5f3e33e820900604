#include <stdlib.h>
#include <string.h>

size_t sallocx(const void *block, int flags);
void sdallocx(void *block, size_t size, int flags);

size_t churn(size_t size) {
    char *block = malloc(size);
    size_t usable = sallocx(block, 0);
    memset(block, 1, usable);
    sdallocx(block, size, 0);
    return usable;
}
