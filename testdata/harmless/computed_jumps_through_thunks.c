// cpus: x86-64
// compilers: gcc
// flags: -mindirect-branch=thunk -fcf-protection=none
// The same jumps, made through retpolines.
#include "computed_jumps.h"
