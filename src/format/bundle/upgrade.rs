//! Turns the types of an earlier version of the bundle into today's model.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::model::ids::{InnerTid, Pid, Tid};

/// A type as an earlier version stored it, which stands for `Model`.
pub trait Upgrade<Model> {
    fn upgrade(self) -> Model;
}

/// Declares a struct or an enum of an earlier version, whose fields or variants each have a counterpart in the model.
/// Where they do not, derive `Deserialize` and implement `Upgrade` by hand.
///
/// The name on the left is the one in the file, and never changes. Where the model has another name, that one follows
/// `as`. Fields that only the model has get their defaults: list them after `lacks`, or write `lacks others` if the
/// model's type has a `Default`. Before that, `apart` may list the fields that belong elsewhere in the model, which the
/// reader takes out by hand.
macro_rules! released {
    (struct $name:ident for $model:ty {
        $($field:ident $(as $in_model:ident)?: $of_type:ty),* $(,)?
    } $(apart { $($apart:ident: $apart_type:ty),* $(,)? })? lacks others) => {
        #[derive(serde::Deserialize)]
        pub struct $name { $(pub $field: $of_type,)* $($(pub $apart: $apart_type,)*)? }

        impl Upgrade<$model> for $name {
            #[allow(clippy::needless_update)]
            fn upgrade(self) -> $model {
                type Model = $model;
                $(let $field = self.$field.upgrade();)*
                Model { $($($in_model:)? $field,)* ..Default::default() }
            }
        }
    };
    (struct $name:ident for $model:ty {
        $($field:ident $(as $in_model:ident)?: $of_type:ty),* $(,)?
    } $(lacks { $($lacking:ident),* })?) => {
        #[derive(serde::Deserialize)]
        pub struct $name { $(pub $field: $of_type),* }

        impl Upgrade<$model> for $name {
            fn upgrade(self) -> $model {
                type Model = $model;
                $(let $field = self.$field.upgrade();)*
                Model { $($($in_model:)? $field,)* $($($lacking: Default::default(),)*)? }
            }
        }
    };
    ($(#[$attribute:meta])* enum $name:ident for $model:ty {
        $($variant:ident $(($content:ident: $of_type:ty))? $(named $in_file:literal)? as $in_model:ident),* $(,)?
    }) => {
        #[derive(serde::Deserialize)]
        $(#[$attribute])*
        pub enum $name { $($(#[serde(rename = $in_file)])? $variant $(($of_type))?),* }

        impl Upgrade<$model> for $name {
            fn upgrade(self) -> $model {
                type Model = $model;
                match self { $(Self::$variant $(($content))? => Model::$in_model $(($content.upgrade()))?),* }
            }
        }
    };
}
pub(super) use released;

macro_rules! unchanged {
    ($($plain:ty),*) => {$(
        impl Upgrade<Self> for $plain {
            fn upgrade(self) -> Self {
                self
            }
        }
    )*};
}
unchanged!(bool, u16, u32, u64, usize, i32, i64, f64, String, Arc<str>, Range<u32>, Range<u64>);

macro_rules! stored_as_numbers {
    ($($id:ident),*) => {$(
        impl Upgrade<$id> for u32 {
            fn upgrade(self) -> $id {
                $id(self)
            }
        }
    )*};
}
stored_as_numbers!(Tid, InnerTid, Pid);

impl<Model, Old: Upgrade<Model>> Upgrade<Option<Model>> for Option<Old> {
    fn upgrade(self) -> Option<Model> {
        self.map(Old::upgrade)
    }
}

impl<Model, Old: Upgrade<Model>> Upgrade<Vec<Model>> for Vec<Old> {
    fn upgrade(self) -> Vec<Model> {
        self.into_iter().map(Old::upgrade).collect()
    }
}

impl<Model: Ord, Old: Upgrade<Model>> Upgrade<BTreeSet<Model>> for BTreeSet<Old> {
    fn upgrade(self) -> BTreeSet<Model> {
        self.into_iter().map(Old::upgrade).collect()
    }
}

impl<Model, Old: Upgrade<Model>> Upgrade<(u64, Model)> for (u64, Old) {
    fn upgrade(self) -> (u64, Model) {
        (self.0, self.1.upgrade())
    }
}

impl<Key: Hash + Eq, Model, OldKey: Upgrade<Key>, Old: Upgrade<Model>> Upgrade<FxHashMap<Key, Model>>
    for BTreeMap<OldKey, Old>
{
    fn upgrade(self) -> FxHashMap<Key, Model> {
        self.into_iter().map(|(key, value)| (key.upgrade(), value.upgrade())).collect()
    }
}
