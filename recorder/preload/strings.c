/* The preloaded library's own functions for memory and strings. glibc's are chosen by resolvers that only the loader
   should call, and a call by name could reach another library's, which may not be ready. */
#ifdef CORETRACE_PRELOAD
#include <stddef.h>
#include <stdint.h>

/* The build has -fno-builtin, without which the compiler would turn these loops into calls of themselves. */

typedef uint64_t __attribute__((may_alias, aligned(1))) word;

void *memcpy(void *to, const void *from, size_t size) {
    size_t at = 0;
    for (; at + sizeof(word) <= size; at += sizeof(word))
        *(word *)((char *)to + at) = *(const word *)((const char *)from + at);
    for (; at < size; at++) ((char *)to)[at] = ((const char *)from)[at];
    return to;
}

void *mempcpy(void *to, const void *from, size_t size) { return (char *)memcpy(to, from, size) + size; }

void *memmove(void *to, const void *from, size_t size) {
    if ((uintptr_t)to <= (uintptr_t)from) return memcpy(to, from, size);
    while (size--) ((char *)to)[size] = ((const char *)from)[size];
    return to;
}

void *memset(void *to, int byte, size_t size) {
    size_t at = 0;
    for (; at + sizeof(word) <= size; at += sizeof(word))
        *(word *)((char *)to + at) = (uint8_t)byte * (UINT64_MAX / 255);
    for (; at < size; at++) ((char *)to)[at] = (char)byte;
    return to;
}

int memcmp(const void *one, const void *other, size_t size) {
    for (const uint8_t *left = one, *right = other; size; size--, left++, right++) {
        if (*left != *right) return *left - *right;
    }
    return 0;
}

/* clang calls this where only equality matters. */
int bcmp(const void *one, const void *other, size_t size) { return memcmp(one, other, size); }

void *memchr(const void *bytes, int byte, size_t size) {
    for (const char *at = bytes; size; size--, at++) {
        if (*at == (char)byte) return (void *)at;
    }
    return NULL;
}

char *strchrnul(const char *text, int letter) {
    while (*text && *text != (char)letter) text++;
    return (char *)text;
}

size_t strlen(const char *text) { return (size_t)(strchrnul(text, 0) - text); }

char *strchr(const char *text, int letter) {
    char *found = strchrnul(text, letter);
    return *found == (char)letter ? found : NULL;
}

char *strrchr(const char *text, int letter) {
    for (size_t at = strlen(text) + 1; at--;) {
        if (text[at] == (char)letter) return (char *)text + at;
    }
    return NULL;
}

size_t strcspn(const char *text, const char *letters) {
    size_t length = 0;
    while (!strchr(letters, text[length])) length++;
    return length;
}

int strncmp(const char *one, const char *other, size_t most) {
    while (most && *one && *one == *other) most--, one++, other++;
    return most ? (uint8_t)*one - (uint8_t)*other : 0;
}

int strcmp(const char *one, const char *other) { return strncmp(one, other, SIZE_MAX); }

char *strstr(const char *text, const char *part) {
    for (size_t length = strlen(part); strncmp(text, part, length) != 0; text++) {
        if (!*text) return NULL;
    }
    return (char *)text;
}

char *stpcpy(char *to, const char *from) { return (char *)mempcpy(to, from, strlen(from) + 1) - 1; }

char *strcpy(char *to, const char *from) { return memcpy(to, from, strlen(from) + 1); }

char *stpncpy(char *to, const char *from, size_t room) {
    for (; room && *from; room--) *to++ = *from++;
    return memset(to, 0, room);
}

char *strncpy(char *to, const char *from, size_t room) {
    stpncpy(to, from, room);
    return to;
}
#endif
