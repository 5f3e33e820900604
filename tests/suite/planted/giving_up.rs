//! Bugs for which the program or its runtime gives up, and one behind a wrapper. `culprit` does the wrong thing in each.

use super::bugs::Bug;

pub const BUGS: &[Bug] = &[
    Bug {
        name: "leaked descriptors",
        steps: &["culprit();", "setrlimit(RLIMIT_NOFILE, &(struct rlimit){200, 200}); for (;;) culprit(), victim();"],
        functions: r#"#include <sys/resource.h>
            FN void culprit(void) { sink = open("/dev/null", O_RDONLY); }
            FN void victim(void) { FILE *log = fopen("/dev/null", "w"); if (!log) abort(); fclose(log); WORK(); }"#,
        is_cpp: false,
    },
    Bug {
        name: "closed descriptor",
        steps: &["make();", "culprit();", "victim();"],
        functions: r#"int log_file;
            FN void make(void) { log_file = dup2(open("/dev/null", O_WRONLY), 500); }
            FN void culprit(void) { close(log_file); WORK(); }
            FN void victim(void) { if (write(log_file, "x", 1) != 1) abort(); WORK(); }"#,
        is_cpp: false,
    },
    Bug {
        name: "leaked memory",
        steps: &["culprit();", "setrlimit(RLIMIT_AS, &(struct rlimit){3L << 30, 3L << 30}); for (;;) culprit(), victim();"],
        functions: "#include <sys/resource.h>
            FN void culprit(void) { kept = malloc(SIZE); }
            FN void victim(void) { if (!(kept = malloc(60 * SIZE))) abort(); free(kept); WORK(); }",
        is_cpp: false,
    },
    Bug {
        name: "double free through wrappers",
        steps: &["make();", "culprit();", "victim();"],
        functions: "FN void give(void *block) { free(block); WORK(); }
            FN void give_checked(void *block) { if (block) give(block); WORK(); }
            FN void make(void) { item = (struct item *)calloc(1, sizeof *item); }
            FN void culprit(void) { give_checked(item); WORK(); }
            FN void victim(void) { give_checked(item); WORK(); }",
        is_cpp: false,
    },
    Bug {
        name: "thread that is not joined",
        steps: &["culprit();"],
        functions: "#include <thread>
            FN void culprit() { std::thread helper([] { pause(); }); if (never) helper.join(); }",
        is_cpp: true,
    },
    Bug {
        name: "pure virtual call from a destructor",
        steps: &["kept = new Square;", "culprit(new Square);"],
        functions: "struct Shape { virtual int area() = 0; FN void show() { sink = area(); } FN virtual ~Shape() { show(); WORK(); } };
            struct Square : Shape { int area() override { return 4; } };
            FN void culprit(Shape *shape) { delete shape; WORK(); }",
        is_cpp: true,
    },
];
