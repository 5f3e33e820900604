/* Calls a function whose return is not recorded, and then an ordinary one that lies close to it in memory. The two take
   turns in one frame of the shadow stack, at many different distances in address and in time. */
#include "scenario.h"

int shared_exit(int number);

#define NEIGHBOUR(n) FN void neighbour_##n(void) { sink++; }
NEIGHBOUR(0) NEIGHBOUR(1) NEIGHBOUR(2) NEIGHBOUR(3) NEIGHBOUR(4) NEIGHBOUR(5) NEIGHBOUR(6) NEIGHBOUR(7)

int main(void) {
    void (*const neighbours[])(void) = {neighbour_0, neighbour_1, neighbour_2, neighbour_3, neighbour_4, neighbour_5, neighbour_6, neighbour_7};
    for (int round = 0; round < 6000; round++) {
        sink = shared_exit(0);
        for (int delay = round % 61; delay > 0; delay--) sink++;
        neighbours[round % 8]();
    }
    FAULT();
}
