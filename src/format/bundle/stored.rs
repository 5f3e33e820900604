//! Copies between the model and the types that a bundle is made of.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::model::ids::{InnerTid, Pid, Tid};

/// A type whose serialized form is promised, and which stands for `Model` in a file.
pub trait Stores<Model> {
    fn store(model: &Model) -> Self;
    fn load(self) -> Model;
}

/// Declares a stored struct or enum, and how it is copied from and to its counterpart in the model.
///
/// The name on the left is the one in the file, and never changes. Where the model has another name, that one follows
/// `as`. Fields of the model that this version does not store are listed after `unstored`, and load as their defaults.
/// A field or variant that is in neither list fails to compile, so nothing is left out of bundles by accident.
macro_rules! stored {
    (struct $name:ident for $model:ty {
        $($field:ident $(as $in_model:ident)?: $of_type:ty),* $(,)?
    } $(unstored { $($unstored:ident),* })?) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        pub struct $name { $(pub $field: $of_type),* }

        impl Stores<$model> for $name {
            fn store(model: &$model) -> Self {
                type Model = $model;
                let Model { $($($in_model:)? $field,)* $($($unstored: _,)*)? } = model;
                Self { $($field: Stores::store($field)),* }
            }

            fn load(self) -> $model {
                type Model = $model;
                $(let $field = self.$field.load();)*
                Model { $($($in_model:)? $field,)* $($($unstored: Default::default(),)*)? }
            }
        }
    };
    ($(#[$attribute:meta])* enum $name:ident for $model:ty {
        $($variant:ident $(($content:ident: $of_type:ty))? $(named $in_file:literal)? as $in_model:ident),* $(,)?
    }) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        $(#[$attribute])*
        pub enum $name { $($(#[serde(rename = $in_file)])? $variant $(($of_type))?),* }

        impl Stores<$model> for $name {
            fn store(model: &$model) -> Self {
                type Model = $model;
                match model { $(Model::$in_model $(($content))? => Self::$variant $((Stores::store($content)))?),* }
            }

            fn load(self) -> $model {
                type Model = $model;
                match self { $(Self::$variant $(($content))? => Model::$in_model $(($content.load()))?),* }
            }
        }
    };
}
pub(super) use stored;

macro_rules! stored_as_they_are {
    ($($plain:ty),*) => {$(
        impl Stores<Self> for $plain {
            fn store(model: &Self) -> Self {
                model.clone()
            }

            fn load(self) -> Self {
                self
            }
        }
    )*};
}
stored_as_they_are!(
    bool,
    u8,
    u16,
    u32,
    u64,
    usize,
    i32,
    i64,
    f64,
    String,
    Arc<str>,
    Range<u32>,
    Range<u64>,
    BTreeSet<u32>
);

macro_rules! stored_as_numbers {
    ($($id:ident),*) => {$(
        impl Stores<$id> for u32 {
            fn store(model: &$id) -> Self {
                model.0
            }

            fn load(self) -> $id {
                $id(self)
            }
        }
    )*};
}
stored_as_numbers!(InnerTid, Pid, Tid);

impl<Model, Stored: Stores<Model>> Stores<Option<Model>> for Option<Stored> {
    fn store(model: &Option<Model>) -> Self {
        model.as_ref().map(Stored::store)
    }

    fn load(self) -> Option<Model> {
        self.map(Stored::load)
    }
}

impl<Model, Stored: Stores<Model>> Stores<Vec<Model>> for Vec<Stored> {
    fn store(model: &Vec<Model>) -> Self {
        model.iter().map(Stored::store).collect()
    }

    fn load(self) -> Vec<Model> {
        self.into_iter().map(Stored::load).collect()
    }
}

impl<Model, Stored: Stores<Model>> Stores<(u64, Model)> for (u64, Stored) {
    fn store((ticks, model): &(u64, Model)) -> Self {
        (*ticks, Stored::store(model))
    }

    fn load(self) -> (u64, Model) {
        (self.0, self.1.load())
    }
}

impl<Model, Stored: Stores<Model>> Stores<BTreeMap<u64, Model>> for BTreeMap<u64, Stored> {
    fn store(model: &BTreeMap<u64, Model>) -> Self {
        model.iter().map(|(key, value)| (*key, Stored::store(value))).collect()
    }

    fn load(self) -> BTreeMap<u64, Model> {
        self.into_iter().map(|(key, value)| (key, value.load())).collect()
    }
}

/// A hash map is stored in order, so that the same input gives the same bytes.
impl<Key, Model, StoredKey, Stored> Stores<FxHashMap<Key, Model>> for BTreeMap<StoredKey, Stored>
where
    Key: Hash + Eq,
    StoredKey: Stores<Key> + Ord,
    Stored: Stores<Model>,
{
    fn store(model: &FxHashMap<Key, Model>) -> Self {
        model.iter().map(|(key, value)| (StoredKey::store(key), Stored::store(value))).collect()
    }

    fn load(self) -> FxHashMap<Key, Model> {
        self.into_iter().map(|(key, value)| (key.load(), value.load())).collect()
    }
}
