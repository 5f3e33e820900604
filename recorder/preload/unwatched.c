/* Under `coretrace run`, tells the supervisor when a program is started that it will not hear from, so that it can say
   why. The variables are not put back: the program could see them, and a runner clears its environment on purpose. */
#include "preload.h"

void coretrace_note_child(char *const *variables, enum coretrace_preloading preloading) {
    static bool has_told;
    if (!coretrace_settings.supervisor[0] || has_told) return;
    bool has_settings = variables && *coretrace_value_of((char **)variables, "CORETRACE_SUPERVISOR");
    if (preloading == CORETRACE_PRELOADED && has_settings) return;
    has_told = true;
    const uint32_t details = preloading;
    coretrace_call_supervisor(CORETRACE_UNWATCHED, &details, sizeof details);
}
