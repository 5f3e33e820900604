//! Spreads the loading of DWARF over the cores.
//!
//! Rayon cannot do that: its waiting thread may take up another job that needs the DWARF which is being loaded, and so
//! wait for itself.

use std::sync::Mutex;
use std::sync::mpsc::{TrySendError, sync_channel};
use std::thread;

use crate::base::lock::lock;

/// More threads than this would only wait for the one that makes the items.
const MAX_THREADS: usize = 8;
const MAX_WAITING_ITEMS: usize = 8;

/// Folds each item into the state of one of several threads, in no fixed order, and returns the states. The calling
/// thread makes the items, and folds those for which the others have no time.
pub fn fold<Item: Send, State: Default + Send>(
    items: impl Iterator<Item = Item>,
    add: impl Fn(&mut State, Item) + Sync,
) -> Vec<State> {
    let useful = items.size_hint().1.unwrap_or(usize::MAX).min(MAX_THREADS);
    let threads = if useful > 1 { thread::available_parallelism().map_or(1, usize::from).min(useful) } else { 1 };
    let (sender, waiting) = sync_channel(MAX_WAITING_ITEMS);
    let waiting = Mutex::new(waiting);
    let take = || lock(&waiting).recv().ok();
    let drain = |mut state: State| {
        std::iter::from_fn(take).for_each(|item| add(&mut state, item));
        state
    };
    thread::scope(|scope| {
        let start = |_| thread::Builder::new().spawn_scoped(scope, || drain(State::default())).ok();
        let others: Vec<_> = (1..threads).filter_map(start).collect();
        let mut own = State::default();
        for item in items {
            if let Err(TrySendError::Full(item)) = sender.try_send(item) {
                add(&mut own, item);
            }
        }
        drop(sender);
        let own = drain(own);
        let join = |other: thread::ScopedJoinHandle<_>| other.join().unwrap_or_else(|it| std::panic::resume_unwind(it));
        others.into_iter().map(join).chain([own]).collect()
    })
}
