//! Reads glibc's heap. `block` judges one block by the words around it, and so works where no arena can be found.
//! `arenas`, `chunks` and `free_lists` walk whole heaps.

pub mod arenas;
pub mod block;
pub mod chunks;
pub mod free_lists;
pub mod layout;
