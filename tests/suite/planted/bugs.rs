//! The bugs that are planted. In each, `culprit` does the wrong thing, and `victim` or `culprit` itself crashes.

pub struct Bug {
    pub name: &'static str,
    pub functions: &'static str,
    /// The statements of `main`. Innocent work comes before each.
    pub steps: &'static [&'static str],
    pub is_cpp: bool,
}

const fn c(name: &'static str, steps: &'static [&'static str], functions: &'static str) -> Bug {
    Bug { name, functions, steps, is_cpp: false }
}

macro_rules! with_item {
    ($functions:literal) => {
        concat!(
            "FN void make(void) { item = (struct item *)calloc(1, sizeof *item); item->price = item->discount = &price; }\n",
            $functions
        )
    };
}

pub const BUGS: &[Bug] = &[
    c(
        "read from a freed block",
        &["make();", "culprit();", "sink = victim(item);"],
        with_item!(
            "FN void culprit(void) { free(item); WORK(); }
             FN long victim(struct item *of) { return of->price->cents + of->id[0]; }"
        ),
    ),
    c(
        "freed node of a list",
        &["make(); add(); add(); add();", "culprit();", "sink = victim();"],
        with_item!(
            "FN void add(void) { struct item *rest = item; make(); item->next = rest; }
             FN void culprit(void) { free(item->next); WORK(); }
             FN long victim(void) { long sum = 0; for (struct item *at = item; at; at = at->next) sum += at->id[0]; return sum; }"
        ),
    ),
    c(
        "double free",
        &["make();", "culprit();", "victim();"],
        with_item!(
            "FN void culprit(void) { free(item); WORK(); }
             FN void victim(void) { free(item); WORK(); }"
        ),
    ),
    c(
        "write to a large freed block",
        &["make();", "culprit();", "victim(buffer);"],
        "FN void make(void) { buffer = (char *)malloc(40 * SIZE); }
         FN void culprit(void) { free(buffer); WORK(); }
         FN void victim(char *pixels) { pixels[5000] = 1; }",
    ),
    c(
        "read of an unmapped page",
        &["make();", "culprit();", "sink = victim(buffer);"],
        "FN void make(void) { buffer = MAP(); }
         FN void culprit(void) { munmap(buffer, SIZE); WORK(); }
         FN int victim(char *page) { return page[70000]; }",
    ),
    c(
        "unchecked fopen",
        &["make();", "culprit(files);", "victim(files);"],
        r#"FN void make(void) { files = (struct files *)calloc(1, sizeof *files); }
           FN void culprit(struct files *of) { of->log = fopen("missing/log", "w"); kept = of; }
           FN void victim(struct files *of) { fprintf(of->log, "%d", sink); kept = of; }"#,
    ),
    c(
        "stream that was never opened",
        &["make();", "innocent_open(files);", "culprit(files);"],
        r#"FN void make(void) { files = (struct files *)calloc(1, sizeof *files); }
           FN void innocent_open(struct files *of) { of->overrides = fopen("missing/overrides", "r"); kept = of; }
           FN void culprit(struct files *of) { fprintf(of->log, "%d", sink); kept = of; }"#,
    ),
    c(
        "cleared global",
        &["culprit();", "sink = victim();"],
        "FN void culprit(void) { current = NULL; WORK(); }
         FN long victim(void) { return current->cents + sink; }",
    ),
    c(
        "walk back into a freed block",
        &["make();", "innocent_drop(); sink = culprit(buffer + 40 * SIZE - 1, -(1L << (sink % 16)));"],
        "FN void make(void) { buffer = (char *)calloc(40, SIZE); spare = (char *)calloc(40, SIZE); }
         FN void innocent_drop(void) { free(spare); WORK(); }
         FN long culprit(volatile char *at, long stride) { long sum = 0; for (at -= 39 * SIZE; always; at += stride) sum += *at; return sum; }",
    ),
    c(
        "walk on into an unmapped page",
        &["make();", "innocent_drop(); sink = culprit(buffer + 100, 1L << (sink % 16));"],
        "FN void make(void) { buffer = (char *)mmap(NULL, 2 * SIZE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); spare = buffer + SIZE; }
         FN void innocent_drop(void) { munmap(spare, SIZE); WORK(); }
         FN long culprit(volatile char *at, long stride) { long sum = 0; for (; always; at += stride) sum += *at; return sum; }",
    ),
    c(
        "loop past the end of a table",
        &["make(); innocent_drop(); sink = culprit((struct row *)buffer, always + 2);"],
        "struct row { long id[3]; struct price *price; };
         FN void make(void) {
             struct row *rows = (struct row *)(buffer = (char *)calloc(2, sizeof *rows));
             rows[0].price = rows[1].price = &price;
             spare = (char *)calloc(1, 64);
         }
         FN void innocent_drop(void) { free(spare); WORK(); }
         FN long culprit(struct row *rows, int count) { long sum = 0; for (int i = 0; i < count; i++) sum += rows[i].price->cents; return sum; }",
    ),
    c(
        "uninitialised field",
        &["innocent_make(); innocent_drop();", "make(); sink = culprit(item);"],
        "FN void innocent_make(void) { spare = (char *)memset(malloc(sizeof *item), 1, sizeof *item); }
         FN void innocent_drop(void) { free(spare); WORK(); }
         FN void make(void) { item = (struct item *)malloc(sizeof *item); }
         FN long culprit(struct item *of) { return of->next->id[0] + of->discount->cents; }",
    ),
    c(
        "freed by a hot function through the C library",
        &["make();", "caller_of_hot();", "victim();"],
        r#"FN void make(void) { kept = files = (struct files *)fopen("/dev/null", "w"); }
           FN void culprit(int is_last) { if (is_last) fclose((FILE *)files); WORK(); }
           FN void caller_of_hot(void) { for (int i = 100000; i >= 0; i--) culprit(i == 0); WORK(); }
           FN void victim(void) { free(files); WORK(); }"#,
    ),
    c(
        "text past the end of a block",
        &["make();", "culprit(buffer);", "victim();"],
        r#"FN void make(void) { buffer = (char *)malloc(3000); spare = (char *)malloc(3000); kept = malloc(3000); }
           FN void fill(char *to, int length) { memset(to, 'x', length); WORK(); }
           FN void culprit(char *to) { fill(buffer, 3012 * always); WORK(); }
           FN void victim(void) { free(spare); free(buffer); WORK(); }"#,
    ),
    c(
        "write before the start of a block",
        &["innocent_make(); make();", "culprit((long *)buffer);", "victim();"],
        "FN void innocent_make(void) { spare = (char *)calloc(1, 3000); }
         FN void make(void) { buffer = (char *)calloc(1, 3000); }
         FN void culprit(long *counts) { counts[-always] += 8; }
         FN void victim(void) { free(buffer); WORK(); }",
    ),
    c(
        "write to a cached block",
        &["make();", "culprit(); victim();"],
        "FN void make(void) { buffer = (char *)malloc(936); spare = (char *)malloc(936); }
         FN void culprit(void) { free(spare); free(buffer); --*(volatile long *)buffer; }
         FN void victim(void) { kept = malloc(936); kept = malloc(936); }",
    ),
    c(
        "release of an advanced pointer",
        &["make();", "culprit(item);", "victim(item);"],
        "FN void make(void) { item = (struct item *)malloc(sizeof *item); item->price = (struct price *)calloc(8, 8); }
         FN void culprit(struct item *of) { of->price += always; }
         FN void victim(struct item *of) { free(of->price); WORK(); }",
    ),
    c(
        "cleared member",
        &["make();", "culprit(item);", "sink = victim(item);"],
        with_item!(
            "FN void culprit(struct item *of) { of->price = NULL; WORK(); }
             FN long victim(struct item *of) { return of->price->cents + of->id[0]; }"
        ),
    ),
    c(
        "member that was never set",
        &["make(); innocent_clear(item);", "make(); innocent_maybe_clear(item);", "sink = culprit(item);"],
        "FN void make(void) { item = (struct item *)calloc(1, sizeof *item); }
         FN void innocent_clear(struct item *of) { of->price = NULL; WORK(); }
         FN void innocent_maybe_clear(struct item *of) { if (never) of->price = NULL; WORK(); }
         FN long culprit(struct item *of) { return of->price->cents + of->id[0]; }",
    ),
    c(
        "text past the end of an array",
        &["make();", "culprit(label);", "sink = victim(label);"],
        r#"struct label { char text[8]; struct price *price; } *label;
           const char *volatile title = "much too long a title";
           FN void make(void) { label = (struct label *)calloc(4, sizeof *label); label->price = &price; }
           FN void culprit(struct label *of) { strcpy(of->text, title); WORK(); }
           FN long victim(struct label *of) { return of->price->cents + sink; }"#,
    ),
    Bug {
        name: "two threads in one vector",
        steps: &["std::thread(culprit).detach(); while (!is_amid) sched_yield(); sink = victim();"],
        functions: "#include <thread>
             #include <vector>
             std::vector<struct price *> prices(3, &price);
             volatile int is_amid;
             FN void culprit() { prices.push_back(nullptr); for (is_amid = 1; always;) {} prices.pop_back(); }
             FN long victim() { long sum = 0; for (auto *each : prices) sum += each->cents; return sum; }",
        is_cpp: true,
    },
    Bug {
        name: "thrown by a hot function",
        steps: &["caller_of_hot();", "std::rethrow_exception(pending);"],
        functions: "#include <exception>
             #include <vector>
             std::exception_ptr pending;
             std::vector<int> table(4);
             FN void culprit(int is_last) { sink = table.at(is_last * 9); }
             FN void caller_of_hot() {
                 try { for (int i = 100000; i >= 0; i--) culprit(i == 0); } catch (...) { pending = std::current_exception(); }
             }",
        is_cpp: true,
    },
];
