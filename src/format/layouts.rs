//! Structs that mirror the recorder's, and the check that they do.

/// Declares structs without padding, and lists their fields for the test against the C header.
/// A field whose name starts with `_` stands for bytes that only the recorder uses.
macro_rules! layouts {
    ($($(#[$doc:meta])* struct $name:ident is $in_c:literal { $($field:ident: $of_type:ty,)* })*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
            #[repr(C)]
            pub struct $name { $(pub $field: $of_type),* }
        )*

        /// Each field as its C struct, its name, its offset and its size.
        #[cfg(test)]
        pub(crate) const FIELDS: &[(&str, &str, usize, usize)] =
            &[$($(($in_c, stringify!($field), std::mem::offset_of!($name, $field), size_of::<$of_type>()),)*)*];
    };
}

pub(super) use layouts;

/// Compiles each field's place and each constant as a static assertion against a header in `recorder/`, and returns
/// the compiler's complaints.
#[cfg(test)]
pub fn disagreements(header: &str, fields: &[(&str, &str, usize, usize)], constants: &[(&str, u64)]) -> String {
    let fields = fields.iter().filter(|(_, field, ..)| !field.starts_with('_')).map(|(name, field, offset, size)| {
        let has_size = format!("({size} == 0 || sizeof(((struct {name} *)0)->{field}) == {size})");
        format!("offsetof(struct {name}, {field}) == {offset} && {has_size}")
    });
    let conditions = fields.chain(constants.iter().map(|(name, value)| format!("{name} == {value}ULL")));
    let source: String = conditions.map(|each| format!("_Static_assert({each}, \"{each}\");\n")).collect();
    let file = tempfile::NamedTempFile::with_suffix(".c").unwrap();
    std::fs::write(&file, source).unwrap();
    let header = format!("{}/recorder/{header}", env!("CARGO_MANIFEST_DIR"));
    let mut gcc = std::process::Command::new("gcc");
    String::from_utf8_lossy(&gcc.args(["-fsyntax-only", "-include", &header]).arg(file.path()).output().unwrap().stderr)
        .into()
}
