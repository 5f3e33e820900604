//! What watching and recording cost the work of a build or a test job.

use crate::budget::{PYTHON, cpu_ms, print_ratio};
use crate::harness::Sandbox;
use crate::measure::{peak_mib, wall_ms};

const PAIRS: usize = 7;

/// Serves a load on a socket in the sandbox. The client's time counts too.
const REDIS: &str = "PATH=$ROOT/target/runtimes/bin:$PATH
$1 $2 $3 redis-server --port 0 --unixsocket redis --save '' >log &
until redis-cli -s redis ping; do sleep 0.05; done
redis-benchmark -s redis -q -n 50000 -t set,get,lpush
redis-cli -s redis shutdown; wait";

/// Forks a server for each query. Postgres refuses to run as root, and a user namespace gives it another name.
const POSTGRES: &str = "PATH=$ROOT/target/postgres/bin:$PATH
[ -d data ] || initdb --no-sync --auth trust data
$1 $2 $3 postgres -D data -k $PWD -c listen_addresses= -c fsync=off 2>log &
until pg_isready -q -h $PWD; do sleep 0.05; done
echo 'select count(*) from pg_class' | pgbench -h $PWD --no-vacuum --connect --transactions 200 --file - postgres
pg_ctl stop -D data; wait";
const AS_NOBODY: &str = "unshare --map-user=nobody --map-group=nogroup";

pub fn loads() {
    let sandbox = &Sandbox::new();
    sandbox.write("a.c", "int main(void) { return 0; }");
    sandbox.write("a.rs", "fn main() {}");
    sandbox.write("A.java", "class A { public static void main(String[] a) { var m = new java.util.TreeMap<String, Integer>(); for (int i = 0; i < 500000; i++) m.put(\"k\" + i, i); } }");
    sandbox.run(
        "javac A.java; cp $DATA/workloads/python_load.py .; source=$ROOT/benches/programs/allocating_threads.c
         gcc -O2 -pthread $source -o glibc; gcc -O2 -pthread $source -l:libtcmalloc_minimal.so.4 -o tcmalloc
         gcc -shared -x c /dev/null -o nothing.so",
    );
    let python = format!("{PYTHON} python_load.py 120");
    let loads = [
        ("A shell loop", "for i in $(seq 300); do cat a.c; done"),
        ("gcc on small files", "for i in $(seq 20); do gcc -O2 -c a.c; done"),
        ("clang on small files", "for i in $(seq 10); do clang -O2 -c a.c; done"),
        ("rustc on small files", "for i in 1 2 3; do rustc a.rs; done"),
        ("Node", "node -e 'for (let i = 0; i < 5e5; i++) JSON.parse(JSON.stringify({i, s: `a${i}`}))'"),
        ("Java", "java A"),
        ("Python", &python),
        ("Two threads that allocate, glibc", "./glibc"),
        ("Two threads that allocate, tcmalloc", "./tcmalloc"),
    ];
    for (index, (name, script)) in loads.into_iter().enumerate() {
        sandbox.write("load", format!("{script}; true"));
        let mut ways = vec!["coretrace record --", "coretrace run --record --"];
        if index == 0 {
            // An empty library shows the least that any preloaded one costs.
            ways.extend(["coretrace run --", "env LD_PRELOAD=./nothing.so"]);
        }
        cpu_ms(sandbox, "coretrace record -- sh load"); // Fills the cache.
        for way in ways {
            print_ratio(sandbox, &format!("{name}: {way}"), PAIRS, "sh load", &format!("{way} sh load"));
        }
    }
}

pub fn servers() {
    let sandbox = &Sandbox::new();
    sandbox.write("redis.sh", REDIS);
    sandbox.write("postgres.sh", POSTGRES);
    sandbox.run(
        "[ -d $ROOT/target/postgres ] || micromamba create -y -q -p $ROOT/target/postgres -c conda-forge postgresql",
    );
    let postgres = format!("{AS_NOBODY} sh postgres.sh");
    for (name, plain) in [("Redis", "sh redis.sh"), ("Postgres", &postgres)] {
        let recorded = format!("{plain} coretrace record --");
        cpu_ms(sandbox, &recorded); // Fills the cache.
        print_ratio(sandbox, &format!("{name} with its client: coretrace record"), PAIRS, plain, &recorded);
    }
}

/// The planner's time and memory do not count as a child's. So this takes the time on the wall, and runs the planner by
/// hand for its memory, on the largest module that gets a whole plan, which is the command.
pub fn empty_cache() {
    let sandbox = &Sandbox::new();
    sandbox.write("Cargo.toml", "[package]\nname = \"empty\"\nedition = \"2021\"\n");
    sandbox.run("mkdir src; echo '#[test] fn passes() {}' >src/lib.rs; cargo test -q --lib");
    let job = |through: &str| {
        let fresh = "mkdir out; export TMPDIR=$PWD/out XDG_CACHE_HOME=$PWD/out; rm target/.rustc_info.json";
        format!("sh -c '{fresh}; {through} cargo test -q --lib'")
    };
    let times = wall_ms(sandbox, 3, &[job(""), job("coretrace run --record --")]);
    println!("An empty crate's tests take {:.0} ms, and {:.0} ms more (goal 1000)", times[0], times[1] - times[0]);
    let memory = peak_mib(sandbox, "coretrace plan $(echo $PWD/out/*/record-*/plans)/again <$(command -v cargo)");
    println!("The planner takes {memory:.0} MiB (goal 256)");
}
