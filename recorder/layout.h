/* What the recorder keeps in memory: the format that coretrace reads. docs/ring-format.md has its rules.
   Fields may be appended under one version; a field that moves or changes meaning needs a new one. */
#ifndef CORETRACE_LAYOUT_H
#define CORETRACE_LAYOUT_H

#define CORETRACE_FORMAT_VERSION 1
#define CORETRACE_PROCESS_MAGIC 0x636f72706374c0deULL
#define CORETRACE_THREAD_MAGIC 0x647268746374c0deULL
/* The third argument of `nanosleep` where the recorder holds a thread after a crash, and of `futex` where a thread
   waits for its lock. A reader tells those from the program's own waits by it, without symbols. */
#define CORETRACE_SLEEP_MAGIC 0x70656c736374c0deULL

/* An event's word: the kind in bits 60-63, the call's depth from 1 in bits 48-59, and an address in the function
   below. */
#define CORETRACE_KIND_SHIFT 60
#define CORETRACE_DEPTH_SHIFT 48
#define CORETRACE_DEPTH_UNKNOWN 4095
#define CORETRACE_MAX_DEPTH 4094

/* Offsets that the assembly hooks use, checked below. */
#define CORETRACE_EVENT_SIZE 16
#define CORETRACE_FRAME_SIZE 32
#define CORETRACE_FRAME_SHIFT 5
#define CORETRACE_FRAME_SP 0
#define CORETRACE_FRAME_WORD 8
#define CORETRACE_FRAME_TICKS 16
#define CORETRACE_FRAME_RETURN_ADDRESS 24
#define CORETRACE_FRAME_JUMP_OFFSET 28
#define CORETRACE_THREAD_IS_SAMPLED 124
#define CORETRACE_THREAD_WRITTEN 128
#define CORETRACE_THREAD_MASK 136
#define CORETRACE_THREAD_TOP 144
#define CORETRACE_THREAD_TOP_LIMIT 152
#define CORETRACE_THREAD_SLOW_TICKS 160
#define CORETRACE_THREAD_RECENT_TICKS 176
#define CORETRACE_THREAD_HISTORY_OFFSET 384
#define CORETRACE_HISTORY_WRITTEN 32
#define CORETRACE_THREAD_FRAMES 512
#define CORETRACE_SLOW_CALLS 8192
#define CORETRACE_MARKS 2048
#define CORETRACE_HISTORY_SIZE 503808 /* 492 KiB */
#define CORETRACE_THREAD_RING \
    (CORETRACE_THREAD_FRAMES + (4096 + CORETRACE_SLOW_CALLS + CORETRACE_MARKS) * CORETRACE_FRAME_SIZE)

/* The sampled clock is read for one event in this many. The others repeat the reading, with its lowest bit set. */
#define CORETRACE_EVENTS_PER_READING 32

/* The calls in a chain of tail calls have one frame address. Each has an `sp` that is 1 less than its caller's, so a
   reader rounds it up to a multiple of 8. */
#define CORETRACE_MAX_CHAIN 8
#define CORETRACE_JUMP_BITS 0xf000000000000000 /* The kind CORETRACE_JUMP in a word. */

#ifndef __ASSEMBLER__
#include "guard_layout.h"

#include <stddef.h>
#include <stdint.h>

enum coretrace_kind {
    CORETRACE_ENTER = 0,
    CORETRACE_EXIT = 1,
    /* The calls at this depth and deeper were left without a return. One whose function was switched off meanwhile, or
       whose address is its function's second byte, may have returned unseen. */
    CORETRACE_UNWIND = 2,
    CORETRACE_SUSPEND = 3,    /* The calls at this depth and deeper belong to a fiber that stops running. */
    CORETRACE_RESUME = 4,     /* A call of a fiber that runs again. */
    CORETRACE_STRAY_EXIT = 5, /* A return that matches no open call. */
    CORETRACE_PAUSE = 6,
    CORETRACE_UNPAUSE = 7, /* The calls at this depth and deeper ended during the pause. */
    /* 8 to 11 are a mark, a counter, a span's beginning and its end. Each has the name's address, and the value's top
       four bits in place of a depth. */
    CORETRACE_VALUE = 12,  /* Follows a mark, with the rest of its value. */
    CORETRACE_RECORD = 13, /* Its type is in place of a depth, and its length in bytes is in bits 0-15. */
    /* Follows a record, with its next seven bytes in bits 0-55, the first lowest. Zeros pad the last. */
    CORETRACE_PAYLOAD = 14,
    /* A call that made a tail call ran until now at least. Its target was not seen to return. */
    CORETRACE_JUMP = 15,
};

#define CORETRACE_PAYLOAD_BYTES 7
#define CORETRACE_MAX_RECORD_BYTES 65535

enum coretrace_problem {
    CORETRACE_BAD_RING_SIZE = 1,
    CORETRACE_BAD_EXITED_THREADS = 2,
    CORETRACE_BAD_DIR = 4,
    CORETRACE_BAD_CLOCK = 8,
    CORETRACE_BAD_SLOW_US = 16,
    CORETRACE_BAD_SKIP = 32,
    CORETRACE_BAD_PERF = 64,
    CORETRACE_BAD_HISTORY = 128,
    CORETRACE_BAD_BUDGET = 256,
    CORETRACE_SKIP_TRIED = 1 << 16,
    CORETRACE_SKIP_NO_SYMBOLS = 1 << 17,
    CORETRACE_SKIP_REFUSED = 1 << 18,
    CORETRACE_NO_HANDLER = 1 << 24,   /* A sandbox forbids what the handler of fatal signals needs. */
    CORETRACE_NO_COUNTER = 1 << 25,   /* The program forbade a thread to read the CPU's counter. */
    CORETRACE_ENDED = 1 << 26,        /* The process ended by its own choice, and could not remove its ring file. */
    CORETRACE_PAST_IS_LOST = 1 << 27, /* A child of a raw fork or clone had to leave its past in its parent's file. */
    CORETRACE_NO_ROOM_FOR_HISTORY = 1 << 28,
};

struct coretrace_event {
    uint64_t word;
    uint64_t ticks;
};

/* One open call on the shadow stack. */
struct coretrace_frame {
    uint64_t sp;   /* x86-64: the call's frame address less 16. aarch64: its frame pointer. */
    uint64_t word; /* The word of the call's ENTER event. Its kind becomes JUMP once the call has made a tail call. */
    uint64_t ticks;
    /* After a tail call, the two fields below describe the jump, and the next frame has the jump's ticks until a call
       needs that frame. Before a tail call, the recorder uses the two fields to notice a call that returns unseen. */
    uint32_t return_address; /* The low 32 bits of the call's return address. */
    int32_t jump_offset;     /* The jump's distance from the address in `word`. */
};

/* A call that lasted long. The word is that of the event that ended it, with the call's depth and address. */
struct coretrace_slow_call {
    uint64_t word;
    uint64_t start_ticks;
    uint64_t end_ticks; /* 0 while the entry is being written. */
    uint64_t reserved;
};

/* A copy of a mark in the thread's ring of marks, which lasts after the mark's events have been overwritten. */
struct coretrace_mark {
    uint64_t word;
    uint64_t value;
    uint64_t ticks; /* 0 while the entry is being written. */
    uint64_t reserved;
};

/* A track holds the samples of one perf event. A sample's word is the thread's state in the track of context switches,
   and a count in the others. */
enum { CORETRACE_SWITCHES, CORETRACE_PAGE_FAULTS, CORETRACE_CACHE_MISSES, CORETRACE_BRANCH_MISSES, CORETRACE_TRACKS };
enum { CORETRACE_RUNNING, CORETRACE_RUNNABLE, CORETRACE_SLEEPING };
#define CORETRACE_TRACK_SAMPLES 4096

struct coretrace_track {
    uint64_t written;     /* Samples ever written. */
    uint64_t until_ticks; /* Nothing is known of later times. */

    /* Not read from outside. */
    const struct perf_event_mmap_page *mapping;
    uint64_t head;
    uint64_t read_ticks;
    uint64_t read_ns;
    uint8_t is_busy;
    int64_t namespace_offset_ns;

    _Alignas(64) struct coretrace_event samples[CORETRACE_TRACK_SAMPLES];
};

struct coretrace_block_header {
    uint64_t magic;
    uint32_t version;
    uint32_t size;
    uint64_t address; /* Where the block was mapped, which tells it from a copy. */
};

/* The thread's latest fault for which a handler of the program ran. Only `coretrace record` notes it. It bears on the
   end only while that handler runs, or if the thread has written no event since it returned. */
struct coretrace_handled_fault {
    uint64_t ticks; /* 0 if there is none. */
    uint64_t pc;
    uint64_t address;        /* Of the memory, if `has_address`. */
    uint64_t written_at_end; /* 0 while the handler runs, and then 1 more than the thread's `written` at its end. */
    int32_t signal;
    uint32_t has_address;
};

struct coretrace_thread {
    struct coretrace_block_header header;
    struct coretrace_thread *next;
    uint64_t thread_pointer;
    uint32_t tid;
    uint32_t frames_offset;
    uint32_t frame_size;
    uint32_t ring_offset;
    uint64_t ring_size;
    uint64_t ticks_per_second; /* A copy, for when the registry is destroyed. */
    uint64_t started_ticks;
    uint64_t exited_ticks;
    char name[16];
    uint32_t slow_offset;
    uint32_t slow_capacity;
    uint64_t slow_written; /* Entries ever written. */
    uint32_t slow_us;      /* 0 if slow calls are not kept. */
    uint16_t is_sampled;
    uint16_t is_ignored;

    uint64_t written; /* Bytes of events ever written. The ring has wrapped if that exceeds its size. */
    uint64_t mask;
    uint64_t top;        /* Byte offset in `frames` of the innermost call. frames[0] is a sentinel. */
    uint64_t top_limit;  /* From here on, calls take the slow path. */
    uint64_t slow_ticks; /* Calls this long return through the slow path. */
    uint64_t excess;     /* Open calls beyond CORETRACE_MAX_DEPTH. */

    /* Not read from outside. */
    uint64_t recent_ticks;
    uint64_t signal_stack_start;
    uint64_t signal_stack_size;
    uint64_t refreshed_ticks;
    uint64_t kept_from;    /* The events before this value of `written` were not carried over to this block. */
    uint64_t paused_depth; /* The least depth since the pause began. */
    struct coretrace_thread *predecessor; /* Links the copies that make a snapshot. */
    uint8_t is_paused;
    uint8_t needs_attention;
    uint8_t has_tried_perf;

    _Alignas(256) uint32_t marks_offset;
    uint32_t mark_capacity;
    uint64_t marks_written;
    uint32_t tracks_offset; /* The tracks follow the ring. 0 without CORETRACE_PERF. */
    uint32_t track_capacity;

    _Alignas(128) uint32_t history_offset; /* See history_layout.h. 0 if the thread keeps none. */
    struct coretrace_handled_fault handled_fault;

    /* For the budget, and not read from outside. */
    _Alignas(64) uint64_t earned_ticks; /* Time that the thread has earned and not yet exchanged for calls. */
    uint64_t counted_ticks;             /* The moment up to which `earned_ticks` has been counted. */
    int32_t calls_left;
    uint32_t seen_switches;
    uint32_t calls_passed_over; /* Entries of functions that are off, and whose code could not change. */
    uint8_t sample_doublings;
    uint8_t awaits_file; /* It moves to the ring file when it has spent `calls_left`. */

    _Alignas(CORETRACE_THREAD_FRAMES) struct coretrace_frame frames[CORETRACE_MAX_DEPTH + 2];
    struct coretrace_slow_call slow_calls[CORETRACE_SLOW_CALLS];
    struct coretrace_mark marks[CORETRACE_MARKS];
    struct coretrace_event ring[];
};

struct coretrace_clock {
    uint64_t ticks;
    uint64_t wall_ns;
    uint64_t ticks_per_second;
};

struct coretrace_crash {
    uint64_t ticks; /* 0 until a fatal signal arrives. */
    uint64_t address;
    uint32_t tid;
    int32_t signal; /* 0 while the process is being read at a Rust panic. */
    int32_t code;
    uint32_t sender;
    uint64_t context; /* The ucontext_t of the signal, while its handler runs. */
};

enum coretrace_sanitizer { CORETRACE_SOME_SANITIZER, CORETRACE_ADDRESS_SANITIZER, CORETRACE_THREAD_SANITIZER };

/* The error for which a sanitizer ends the process. Whatever its interface does not tell is 0. */
struct coretrace_sanitizer_error {
    uint64_t return_address; /* The return address of the sanitizer's check that failed. */
    uint32_t tid;            /* 0 until there is an error. */
    uint32_t sanitizer;
    char kind[48];
};

#define CORETRACE_MAX_LATER_CRASHES 7

/* What is known of a death besides its first fatal signal. */
struct coretrace_death {
    uint64_t crash_pc;
    struct coretrace_sanitizer_error sanitizer_error;
    /* The fatal signals that other threads got while the first one was being handled. */
    struct coretrace_crash later_crashes[CORETRACE_MAX_LATER_CRASHES];
};

/* Why a process was asked to stop. Its end is then no incident, unless it has also crashed. `coretrace recover
   --stopping` writes CORETRACE_STOP_ANNOUNCED. */
enum coretrace_stop { CORETRACE_NO_STOP, CORETRACE_STOPPED_BY_SIGTERM, CORETRACE_STOP_ANNOUNCED };

/* An executable or library that links the recorder. The slot is free while loaded_ticks is 0. */
struct coretrace_module {
    uint64_t loaded_ticks;
    uint64_t unloaded_ticks;
    uint64_t bias;
    uint64_t start;
    uint64_t end;
    uint8_t build_id_size;
    uint8_t build_id[38];
    uint8_t is_program;
    char path[432];
};

#define CORETRACE_MAX_MODULES 1024

/* What `coretrace record` did with each module, and with each function of a patched one. */
enum coretrace_verdict {
    CORETRACE_PATCHED,
    CORETRACE_NO_UNWIND_INFO,
    CORETRACE_HAS_OWN_RECORDER,
    CORETRACE_GO,
    CORETRACE_SANITIZER,
    CORETRACE_FRAGILE_CODE,
    CORETRACE_OTHER_CPU,
    CORETRACE_NO_PLAN,
    CORETRACE_PATCH_FORBIDDEN,
    CORETRACE_NO_ROOM_NEARBY,
    CORETRACE_VERDICTS
};
enum coretrace_fate {
    CORETRACE_WHOLLY_PATCHED,
    CORETRACE_END_UNSEEN,
    CORETRACE_NO_ROOM_AT_ENTRY,
    CORETRACE_NOT_ORDINARY,
    CORETRACE_CODE_DIFFERS,
    CORETRACE_FATES
};

struct coretrace_patching {
    uint32_t function_counts[CORETRACE_FATES];
    uint32_t misses_later_modules;
    uint32_t module_counts[CORETRACE_VERDICTS];
    char first_modules[CORETRACE_VERDICTS][28]; /* The file name of the first module with each verdict. */
    uint32_t costly_count;                      /* Installed modules that were left alone to save time. */
    char first_costly[28];
    uint32_t is_switching_refused; /* The budget wanted to change code, and might not. */
};

/* A function that the budget has switched off at some time. It is off while off_ticks is later than on_ticks. */
struct coretrace_switched {
    uint64_t address; /* The address that the function's events have. */
    uint64_t first_off_ticks;
    uint64_t off_ticks; /* The latest switch each way. */
    uint64_t on_ticks;
};

#define CORETRACE_MAX_SWITCHED 4096

struct coretrace_process {
    struct coretrace_block_header header;
    struct coretrace_thread *threads;
    uint32_t pid;
    uint32_t problems;
    uint32_t threads_without_ring;
    uint32_t threads_forgotten;
    uint32_t modules_offset;
    uint32_t module_size;
    uint32_t module_count;
    uint32_t current_clock;
    struct coretrace_clock clocks[2]; /* There are two, so that one stays whole while the other is written. */
    struct coretrace_crash crash;
    uint32_t threads_outside_file;
    uint32_t functions_skipped;
    uint64_t snapshot_ticks; /* Set in a snapshot only. */
    uint32_t snapshot_ms;
    uint16_t perf_errors[2]; /* Why software and hardware events were refused, as errno values. */
    uint64_t wall_less_monotonic_ns;
    uint32_t rings_shrunk; /* Threads whose rings are smaller than the setting, to stay within a limit. */
    uint32_t budget_ppm;   /* CORETRACE_BUDGET in millionths, or 0 if there is none. */
    uint32_t switched_offset;
    uint32_t switched_size;
    uint32_t switched_count;
    uint32_t death_offset;
    uint32_t stop;
    uint32_t sources_hash; /* Tells the versions of the recorder apart. 0 in coretrace 0.1. */
    uint32_t guard_offset; /* 0 unless the guard was asked for. */
    uint32_t idle_threads_outside_file;
    uint32_t reserved[6];
    struct coretrace_process_history *history; /* Null if none is kept. */
    char command[256];

    /* Not read from outside. */
    const struct coretrace_owner *owner;
    const struct coretrace_settings *settings;
    int32_t pauses;
    uint64_t signal_return; /* The return address of signal handlers, or 0 if it is unknown. */

    _Alignas(128) struct coretrace_patching patching; /* Read from outside. */

    _Alignas(1024) struct coretrace_module modules[CORETRACE_MAX_MODULES];
    struct coretrace_switched switched[CORETRACE_MAX_SWITCHED];
    struct coretrace_death death;
    struct coretrace_guard_notes guard;
};

#define CORETRACE_FIELD_AT(type, field, offset) _Static_assert(offsetof(struct type, field) == (size_t)(offset), #field)
_Static_assert(sizeof(struct coretrace_event) == CORETRACE_EVENT_SIZE, "event");
_Static_assert(sizeof(struct coretrace_frame) == CORETRACE_FRAME_SIZE, "frame");
CORETRACE_FIELD_AT(coretrace_frame, sp, CORETRACE_FRAME_SP);
CORETRACE_FIELD_AT(coretrace_frame, word, CORETRACE_FRAME_WORD);
CORETRACE_FIELD_AT(coretrace_frame, ticks, CORETRACE_FRAME_TICKS);
CORETRACE_FIELD_AT(coretrace_frame, return_address, CORETRACE_FRAME_RETURN_ADDRESS);
CORETRACE_FIELD_AT(coretrace_frame, jump_offset, CORETRACE_FRAME_JUMP_OFFSET);
CORETRACE_FIELD_AT(coretrace_thread, is_sampled, CORETRACE_THREAD_IS_SAMPLED);
CORETRACE_FIELD_AT(coretrace_thread, written, CORETRACE_THREAD_WRITTEN);
CORETRACE_FIELD_AT(coretrace_thread, mask, CORETRACE_THREAD_MASK);
CORETRACE_FIELD_AT(coretrace_thread, top, CORETRACE_THREAD_TOP);
CORETRACE_FIELD_AT(coretrace_thread, top_limit, CORETRACE_THREAD_TOP_LIMIT);
CORETRACE_FIELD_AT(coretrace_thread, slow_ticks, CORETRACE_THREAD_SLOW_TICKS);
CORETRACE_FIELD_AT(coretrace_thread, recent_ticks, CORETRACE_THREAD_RECENT_TICKS);
CORETRACE_FIELD_AT(coretrace_thread, marks_offset, 256);
CORETRACE_FIELD_AT(coretrace_thread, history_offset, CORETRACE_THREAD_HISTORY_OFFSET);
CORETRACE_FIELD_AT(coretrace_process, history, 248);
CORETRACE_FIELD_AT(coretrace_process, command, 256);
CORETRACE_FIELD_AT(coretrace_process, owner, 512);
CORETRACE_FIELD_AT(coretrace_process, modules, 1024);
CORETRACE_FIELD_AT(coretrace_thread, frames, CORETRACE_THREAD_FRAMES);
CORETRACE_FIELD_AT(coretrace_thread, ring, CORETRACE_THREAD_RING);

#endif
#endif
