/* The tests step over this instruction, so the machine need not have it. */
#pragma once
#include "scenario.h"

#define PTWRITE(value) __asm__ volatile(".byte 0xf3, 0x48, 0x0f, 0xae, 0xe7" : : "D"((long)(value)))
