//! Declares the enums that users see.

/// Declares an enum that the library exports, with the word that the JSON and the traces have for each variant.
/// Both the variants' names and their words are promised.
macro_rules! keyed {
    ($(#[$attribute:meta])* pub enum $name:ident { $($(#[$doc:meta])* $variant:ident = $key:literal,)* }) => {
        $(#[$attribute])*
        ///
        /// It prints as the word that the JSON report has for it.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name { $($(#[$doc])* $variant),* }

        impl $name {
            pub(crate) fn key(self) -> &'static str {
                match self { $(Self::$variant => $key),* }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.pad(self.key())
            }
        }
    };
}
pub(super) use keyed;
