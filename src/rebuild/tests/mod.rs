//! Tests of rebuilding: worked examples, and properties that must hold for any history.

mod examples;
mod properties;
mod switching;
