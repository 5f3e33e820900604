/* What guest.c gives to host.c. */
#include <ucontext.h>

#include "scenario.h"

void guest_leaf(void);
void guest_call(void (*back)(void));
void guest_jump(jmp_buf out);
void guest_yield(ucontext_t *from, ucontext_t *to);
void *guest_thread(void *back);
void *guest_swap(void *block, pthread_mutex_t *held);
void guest_pause(void);
void guest_control(void);
void plugin_run(int crash);
