/* One thread clears a global amid busy, innocent work, and another crashes on it later.
   With -DLIBRARY this is the library that holds the global, and with -DPROGRAM the rest. */
#include "scenario.h"
#include <semaphore.h>

struct codec { long version, block_size; };
struct settings { long generation; struct codec *codec, *spare; };
extern struct settings settings;
void install_codec(void), unload_codec(void), unload_spare(void), count_change(void);

#ifndef PROGRAM
struct settings settings;
static struct codec builtin = {1, 512};
FN void install_codec(void) { settings.codec = &builtin; }
FN void unload_codec(void) { settings.codec = NULL; }
FN void unload_spare(void) { settings.spare = NULL; }
FN void count_change(void) { settings.generation++; }
#endif

#ifndef LIBRARY
static sem_t is_changed;
FN void handle_request(void) { WORK(); }
FN void busy(void) { for (int left = 300; left; left--) handle_request(); WORK(); }
FN void reconfigure(void) { unload_codec(); unload_spare(); count_change(); WORK(); }
FN long block_size(void) { return settings.codec->block_size + sink; }

FN void *administer(void *unused) {
    pthread_setname_np(pthread_self(), "admin");
    reconfigure();
    busy();
    sem_post(&is_changed);
    for (;;) pause();
    return unused;
}

int main(void) {
    pthread_t thread;
    sem_init(&is_changed, 0, 0);
    install_codec();
    busy();
    sink = block_size();
    pthread_create(&thread, NULL, administer, NULL);
    sem_wait(&is_changed);
    return block_size() + sink;
}
#endif
