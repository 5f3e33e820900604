//! Innocent work, which looks as much like the bugs as it can: it uses blocks of their sizes, their globals, and their
//! library calls.

use fastrand::Rng;

/// Among these are the size of the bugs' small block, and other sizes that glibc serves from the same chunks.
const SIZES: &[&str] = &["16", "41", "48", "48", "56", "200", "472", "4000", "SIZE", "40 * SIZE"];

pub struct Noise {
    rng: Rng,
    /// The source of the functions so far.
    pub functions: String,
    count: usize,
    /// Statements that undo earlier ones, such as the release of a block. They may run at any later time, or never.
    pending: Vec<String>,
}

impl Noise {
    pub fn new(rng: Rng) -> Self {
        Self { rng, functions: String::new(), count: 0, pending: Vec::new() }
    }

    /// Defines a function, and gives its name.
    fn define(&mut self, result: &str, parameters: &str, body: &str) -> String {
        self.count += 1;
        let name = format!("innocent_{}", self.count);
        self.functions += &format!("FN {result} {name}({parameters}) {{ {body} }}\n");
        name
    }

    /// A statement that calls a new function with this body, which at times ends in a tail call.
    fn call_of(&mut self, body: &str) -> String {
        let tail = if self.rng.bool() { " WORK();" } else { "" };
        format!("{}();", self.define("void", "void", &format!("{body}{tail}")))
    }

    fn new_global(&mut self) -> String {
        self.count += 1;
        self.functions += &format!("void *volatile global_{};\n", self.count);
        format!("global_{}", self.count)
    }

    fn size(&mut self) -> &'static str {
        SIZES[self.rng.usize(..SIZES.len())]
    }

    fn temporary(&mut self) -> String {
        format!("for (int i = 0; i < {}; i++) free(kept = malloc({}));", self.rng.u32(1..50), self.size())
    }

    fn work(&mut self) -> String {
        match self.rng.u32(..12) {
            0 | 1 => self.temporary(),
            2 | 3 => {
                let (global, size) = (self.new_global(), self.size());
                self.pending.push(format!("free({global});"));
                format!(
                    "{global} = {};",
                    if self.rng.bool() { format!("malloc({size})") } else { format!("calloc(1, {size})") }
                )
            }
            4 => {
                let global = self.new_global();
                self.pending.push(format!("munmap({global}, SIZE);"));
                format!("{global} = MAP();")
            }
            5 => ["if (never) current = NULL;", "if (never) item = NULL;", "if (never) free(item);"]
                [self.rng.usize(..3)]
            .into(),
            6 => {
                let call = [
                    r#"fopen("missing/optional", "r")"#,
                    r#"getenv("NO_SUCH_SETTING")"#,
                    "malloc((size_t)always << 60)",
                ];
                let (call, global) = (call[self.rng.usize(..call.len())], self.new_global());
                if self.rng.bool() {
                    format!("{global} = {call};")
                } else {
                    format!("if (({global} = {call})) WORK();")
                }
            }
            7 => "pthread_mutex_lock(&lock); WORK(); pthread_mutex_unlock(&lock);".into(),
            8 => {
                let body = if self.rng.bool() { "WORK();" } else { "if (never) free(kept); WORK();" };
                format!("for (int i = 0; i < 50000; i++) {}();", self.define("void", "void", body))
            }
            9 => {
                let body = self.temporary();
                format!("signal(SIGUSR1, {}); raise(SIGUSR1);", self.define("void", "int number", &body))
            }
            10 => {
                let body = format!("{} return NULL;", self.temporary());
                let start = self.define("void *", "void *unused", &body);
                format!("pthread_t thread; pthread_create(&thread, NULL, {start}, NULL); pthread_join(thread, NULL);")
            }
            _ => format!("{} = NULL;", self.new_global()),
        }
    }

    /// A few statements for `main`.
    pub fn calls(&mut self) -> String {
        let mut calls = String::new();
        for _ in 0..self.rng.u32(..6) {
            let undoes = !self.pending.is_empty() && self.rng.u32(..3) == 0;
            let body =
                if undoes { self.pending.swap_remove(self.rng.usize(..self.pending.len())) } else { self.work() };
            calls += &format!("    {}\n", self.call_of(&body));
        }
        calls
    }

    /// For one program in three: a statement that installs a crash handler, which tidies up and then ends the process.
    pub fn handlers(&mut self) -> String {
        if self.rng.u32(..3) != 0 {
            return String::new();
        }
        let end =
            ["signal(number, SIG_DFL); raise(number);", "signal(number, SIG_DFL);", "abort();"][self.rng.usize(..3)];
        let body = format!("{} current = NULL; {end}", self.temporary());
        format!("    signal(SIGSEGV, {});\n", self.define("void", "int number", &body))
    }
}
