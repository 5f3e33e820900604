//! A deadlock of parking_lot's locks.

use parking_lot::{Mutex, RwLock};
use std::sync::Barrier;

#[derive(Default)]
struct Db {
    rows: RwLock<u32>,
    index: Mutex<u32>,
}

#[inline(never)]
fn rename(db: &Db, both: &Barrier) {
    let rows = db.rows.read();
    both.wait();
    *db.index.lock() += *rows;
}

#[inline(never)]
fn reindex(db: &Db, both: &Barrier) {
    let index = db.index.lock();
    both.wait();
    *db.rows.write() += *index;
}

fn main() {
    let (db, both) = (Box::new(Db::default()), Barrier::new(2));
    println!("ready");
    std::thread::scope(|scope| {
        scope.spawn(|| rename(&db, &both));
        reindex(&db, &both);
    });
}
