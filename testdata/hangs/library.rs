//! Waits in Rust's standard library. The argument picks a case.

use std::hint::black_box;
use std::sync::{Arc, Barrier, Condvar, Mutex, OnceLock, RwLock, mpsc};
use std::thread;

#[derive(Default)]
struct Db {
    rows: RwLock<u32>,
    index: Mutex<u32>,
    changed: Condvar,
}

#[inline(never)]
fn rename(db: &Db, both: &Barrier) {
    let rows = db.rows.read().unwrap();
    both.wait();
    *db.index.lock().unwrap() += *rows;
}

#[inline(never)]
fn reindex(db: &Db, both: &Barrier) {
    let index = db.index.lock().unwrap();
    both.wait();
    *db.rows.write().unwrap() += *index;
}

#[inline(never)]
fn insert(db: &Db) {
    *db.index.lock().unwrap() += 1;
}

/// The guard is a temporary, which no variable shows.
#[inline(never)]
fn get_or_insert(db: &Db) {
    match db.index.lock().unwrap().checked_sub(1) {
        Some(found) => _ = black_box(found),
        None => insert(db),
    }
}

#[inline(never)]
fn count(db: &Db) -> u32 {
    *db.rows.read().unwrap()
}

#[inline(never)]
fn summarise(db: &Arc<Db>) {
    let rows = db.rows.read().unwrap();
    let other = db.clone();
    thread::spawn(move || *other.rows.write().unwrap() += 1);
    while db.rows.try_read().is_ok() {}
    black_box(count(db) + *rows);
}

#[inline(never)]
fn leak_guard(db: &Db) {
    std::mem::forget(db.index.lock());
}

/// Its guards are gone, one for certain and one by a flag, although their variables are still in scope.
#[inline(never)]
fn after_dropping(db: &Db) {
    let first = db.index.lock().unwrap();
    drop(first);
    let second = db.index.lock().unwrap();
    if black_box(true) {
        drop(second);
    }
    leak_guard(db);
    insert(db);
}

#[inline(never)]
fn await_change(db: &Db, is_waiting: &Barrier) {
    let index = db.index.lock().unwrap();
    is_waiting.wait();
    drop(db.changed.wait_while(index, |index| *index == 0));
}

#[inline(never)]
fn collect_results() {
    let (sender, results) = mpsc::channel();
    let (other_sender, _other_results) = mpsc::channel::<u32>();
    let copy = sender.clone();
    thread::spawn(move || copy.send(1));
    thread::spawn(move || keep_other_sender(other_sender));
    black_box(results.iter().sum::<u32>());
}

#[inline(never)]
fn keep_other_sender(sender: mpsc::Sender<u32>) {
    loop {
        thread::sleep(black_box(std::time::Duration::from_secs(100)));
        sender.send(1).ok();
    }
}

#[inline(never)]
fn join_before_receiving() {
    let (sender, results) = mpsc::sync_channel(1);
    thread::spawn(move || (0..3).try_for_each(|each| sender.send(each))).join().ok();
    black_box(results.iter().sum::<u32>());
}

static SETTINGS: OnceLock<u32> = OnceLock::new();

#[inline(never)]
fn settings() -> u32 {
    *SETTINGS.get_or_init(load_settings)
}

#[inline(never)]
fn load_settings() -> u32 {
    black_box(settings() + 1)
}

fn main() {
    let (db, both) = (Arc::new(Db::default()), Barrier::new(2));
    println!("ready");
    match std::env::args().nth(1).unwrap().as_str() {
        "order" => thread::scope(|scope| {
            scope.spawn(|| rename(&db, &both));
            reindex(&db, &both);
        }),
        "temporary" => get_or_insert(&db),
        "reader_behind_writer" => summarise(&db),
        "dropped" => after_dropping(&db),
        "condition" => thread::scope(|scope| {
            scope.spawn(|| await_change(&db, &both));
            both.wait();
            insert(&db);
        }),
        // The waiter's guard is alive, and the mutex is another's.
        "idle_guard" => thread::scope(|scope| {
            scope.spawn(|| await_change(&db, &both));
            both.wait();
            leak_guard(&db);
            insert(&db);
        }),
        "sender" => collect_results(),
        "full_channel" => join_before_receiving(),
        "once" => _ = black_box(settings()),
        _ => {}
    }
}
