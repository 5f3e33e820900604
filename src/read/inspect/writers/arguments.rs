//! Which object an instruction passes to a call or stores to, for searches other than that for writers.

use super::program::{Function, Program};
use super::values::{Source, Value};
use crate::read::image::Type;
use crate::read::inspect::Scene;

pub enum Target {
    Fixed(u64),
    /// An offset in an object of this type.
    Within(Type, u64),
}

pub struct Targets<'a>(Program<'a>);

impl<'a> Targets<'a> {
    pub fn new(scene: &'a Scene<'a>) -> Self {
        Self(Program::new(scene))
    }

    /// What the argument at `position` points to, at the call or the jump at `address`. Each is one way to see it.
    pub fn of_argument(&mut self, address: u64, position: usize) -> Vec<Target> {
        let register = self.0.scene.convention().arguments[position];
        let found = self.0.function(address).and_then(|function| {
            let index = function.code.index_of(address)?;
            Some(self.of_value(&function, index, function.values.before(index)?.register(register)))
        });
        found.unwrap_or_default()
    }

    /// The address of each of the function's own stores, with the ways to see its target.
    pub fn of_stores(&mut self, entry: u64) -> Vec<(u64, Vec<Target>)> {
        let Some(function) = self.0.function(entry) else { return Vec::new() };
        let own = function.writes.iter().filter(|write| write.site.len() == 1);
        own.map(|write| (write.site[0], self.of_value(&function, write.index, write.target))).collect()
    }

    fn of_value(&self, function: &Function, index: usize, value: Value) -> Vec<Target> {
        if value.source == Source::Zero {
            return vec![Target::Fixed(value.offset)];
        }
        let objects = self.0.scene.objects_at(function, index, value).into_iter();
        objects.map(|(of_type, offset)| Target::Within(of_type, offset)).collect()
    }
}
