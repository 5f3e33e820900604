// An untraced library replaces a handler, and then calls the old one or puts it back.
// library: old_handlers.c
// compilers: gcc musl-gcc
// reported: yes
#include "child.h"

void chain(int signo), chain_with_details(int signo), chain_to_the_end(int signo), put_back(int signo);

FN void fault(void) { FAULT(); }

int main(void) {
    close(2); /* qemu tells of each death. */
    IN_CHILD(chain(SIGQUIT), raise(SIGQUIT), raise(SIGQUIT));
    IN_CHILD(chain(SIGSEGV), raise(SIGSEGV), raise(SIGSEGV));
    IN_CHILD(chain(SIGTRAP), raise(SIGTRAP));
    IN_CHILD(chain(SIGABRT), abort());
    IN_CHILD(chain_with_details(SIGBUS), raise(SIGBUS), raise(SIGBUS));
    IN_CHILD(chain_to_the_end(SIGSEGV), fault());
    IN_CHILD(put_back(SIGSEGV), fault());
    IN_CHILD(put_back(SIGSEGV), raise(SIGSEGV));
    IN_CHILD(put_back(SIGQUIT), raise(SIGQUIT));
}
