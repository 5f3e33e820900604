//! Prints the ratios in docs/performance.md. `cargo bench -- NAME...` runs only those sections.

mod against_readers;
mod budget;
mod deaths;
mod everyday;
mod extract;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/suite/harness/mod.rs"]
mod harness;
mod intel_pt;
mod measure;
mod overhead;
mod page;
mod recorder;
mod traps;

const SECTIONS: &[(&str, fn())] = &[
    ("calls", recorder::call_cost),
    ("tails", recorder::tail_call_cost),
    ("marks", recorder::mark_cost),
    ("history", recorder::history_cost),
    ("start", recorder::start_up),
    ("churn", recorder::thread_churn),
    ("lua", overhead::lua),
    ("sqlite", overhead::sqlite),
    ("budget", budget::all),
    ("everyday", everyday::loads),
    ("servers", everyday::servers),
    ("cold", everyday::empty_cache),
    ("why", traps::against_valgrind),
    ("guard", traps::guard),
    ("extract", extract::million_events),
    ("earlier", against_readers::earlier_build),
    ("jvm", against_readers::jvm),
    ("rust", against_readers::rust_program),
    ("heap", extract::damaged_heap),
    ("pt", intel_pt::against_perf),
    ("page", page::half_million_calls),
    ("threads", extract::many_threads),
    ("attach", extract::attach_pause),
    ("run", deaths::watching),
    ("fleet", deaths::fleet),
    ("funtrace", extract::against_funtrace),
];

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (name, run) in SECTIONS.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|each| each == name)) {
        println!("\n== {name}");
        run();
    }
}
