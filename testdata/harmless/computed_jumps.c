// cpus: x86-64
// flags: -fno-pie -no-pie
// flags: -O1 -mcmodel=large
// flags: -Os -mcmodel=large -fno-pie -no-pie
// Jumps whose targets the code works out, and which lie just before a return. No patch may cover one.
#include "computed_jumps.h"
