/* The runtime's top layer: how one executable or library joins the process's recorder. */
#ifndef CORETRACE_MODULE_H
#define CORETRACE_MODULE_H

#include "../owner/owner.h"

#include <link.h>

#pragma GCC visibility push(hidden)

/* notes.c */
bool coretrace_is_own_module(const struct dl_phdr_info *module);
const char *coretrace_find_note(const struct dl_phdr_info *module, const char *name, uint32_t type, size_t *size);
struct coretrace_process *coretrace_find_process(bool *may_become_owner);

/* modules.c */
bool coretrace_add_module(struct coretrace_module *own);
void coretrace_retire_module(void);
void coretrace_pin_module(void);

/* join.c */
bool coretrace_join(char **arguments, char **environment, coretrace_sigaction_function *libc_sigaction);

#pragma GCC visibility pop

#endif
