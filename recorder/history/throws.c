/* Where each C++ exception was thrown. Its object keeps one address through every rethrow, in any thread. */
#include "history.h"

/* Both `throw` and std::make_exception_ptr begin with this call. */
WATCH(void *, __cxa_allocate_exception, (size_t size)) {
    void *exception = REAL(__cxa_allocate_exception)(size);
    coretrace_note_object_call(coretrace_history->throws, exception, RETURN_ADDRESS());
    coretrace_copy_stack(exception, false);
    return exception;
}

const struct coretrace_import coretrace_throw_imports[] = {IMPORT(__cxa_allocate_exception, CORETRACE_ANY_DEFINITION),
                                                           {0}};
