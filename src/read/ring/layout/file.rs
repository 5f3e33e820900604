//! The layout file, as docs/layouts.md describes it.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::path::Path;

use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use crate::base::error::{Error, Result};
use crate::model::facts::NamedValue;

const VERSION: u32 = 1;

/// A layout file that has been read.
#[derive(Clone)]
pub struct LayoutFile {
    pub(super) name: String,
    pub(super) spec: Spec,
    path: String,
    text: String,
}

/// What is wrong, and where in the file.
pub(super) struct Mistake {
    pub at: usize,
    pub message: String,
}

pub(super) type Checked<T> = std::result::Result<T, Mistake>;

pub(super) fn mistake<T>(place: &Spanned<T>, message: impl Display) -> Mistake {
    Mistake { at: place.span().start, message: message.to_string() }
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Spec {
    version: Option<Spanned<u32>>,
    name: Option<String>,
    pub rings: RingsSpec,
    pub ring: Spanned<RingSpec>,
    pub entry: Spanned<EntrySpec>,
}

pub(super) type FieldKey = Spanned<FieldSpec>;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RingsSpec {
    pub symbol: Spanned<String>,
    pub field: Option<FieldKey>,
    pub count: Option<FieldKey>,
    pub next: Option<FieldKey>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RingSpec {
    pub size: Option<u64>,
    pub buffer: Option<FieldKey>,
    pub capacity: Option<FieldKey>,
    pub cursor: FieldKey,
    pub cursor_is: CursorKind,
    #[serde(default)]
    pub cursor_at: CursorPlace,
    pub wrapped: Option<FieldKey>,
    pub thread: Option<FieldKey>,
    pub thread_name: Option<FieldKey>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum CursorKind {
    Pointer,
    Index,
    Count,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum CursorPlace {
    #[default]
    Next,
    Newest,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct EntrySpec {
    pub size: Option<u64>,
    pub time: Option<FieldKey>,
    pub unit: Option<Spanned<Unit>>,
    pub rate: Option<Spanned<u64>>,
    pub clock: Option<ClockName>,
    pub kind: Option<FieldKey>,
    pub begin: Option<Kinds>,
    pub end: Option<Kinds>,
    pub counter: Option<Kinds>,
    pub name: FieldKey,
    #[serde(default)]
    pub values: Vec<FieldKey>,
    pub thread: Option<FieldKey>,
}

pub(super) type Kinds = Spanned<Vec<KindValue>>;

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "expected a number, or the name of an enumerator in quotes")]
pub(super) enum KindValue {
    Number(i64),
    Name(String),
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Unit {
    Ns,
    Us,
    Ms,
    S,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum ClockName {
    Cpu,
    Monotonic,
    Realtime,
}

#[derive(Clone)]
pub(super) enum FieldSpec {
    Constant(u64),
    Table(FieldTable),
}

impl FieldSpec {
    /// The name under which the field is shown among an entry's values.
    pub fn label(&self) -> &str {
        let Self::Table(table) = self else { return NamedValue::PLAIN };
        table.label.as_deref().or(table.field.as_deref()).unwrap_or(NamedValue::PLAIN)
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FieldTable {
    pub symbol: Option<String>,
    pub field: Option<String>,
    pub offset: Option<i64>,
    #[serde(rename = "type")]
    pub type_name: Option<TypeName>,
    pub length: Option<u64>,
    pub bits: Option<(u32, u32)>,
    #[serde(rename = "enum")]
    pub enum_name: Option<String>,
    pub label: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum TypeName {
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    F32,
    F64,
    Timespec,
    Pointer,
    Code,
    String,
    Chars,
    Inline,
    Vector,
}

impl<'de> Deserialize<'de> for FieldSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_any(FieldVisitor)
    }
}

/// Parses a `FieldSpec` by hand, since serde's untagged enums would lose the message about a wrong key in a table.
struct FieldVisitor;

impl<'de> Visitor<'de> for FieldVisitor {
    type Value = FieldSpec;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(r#"a field's name in quotes, a number, or a table such as { offset = 8, type = "u64" }"#)
    }

    fn visit_i64<E: serde::de::Error>(self, number: i64) -> std::result::Result<FieldSpec, E> {
        number.try_into().map(FieldSpec::Constant).map_err(|_| E::custom("the number cannot be negative"))
    }

    fn visit_str<E>(self, path: &str) -> std::result::Result<FieldSpec, E> {
        Ok(FieldSpec::Table(FieldTable { field: Some(path.into()), ..FieldTable::default() }))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> std::result::Result<FieldSpec, A::Error> {
        FieldTable::deserialize(MapAccessDeserializer::new(map)).map(FieldSpec::Table)
    }
}

impl LayoutFile {
    pub fn load(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path).map_err(|error| {
            Error::new(format!("cannot read {}: {error}", path.display()), "give --layout a TOML file, saved as UTF-8")
        })?;
        Self::parse(text, path)
    }

    /// `path` gives the layout its default name, and is for messages.
    pub fn parse(text: String, path: &Path) -> Result<Self> {
        let refusal = |mistake: Mistake| {
            Error::new(
                locate(&path.display().to_string(), &text, &mistake),
                "`coretrace manual layouts` lists the keys",
            )
        };
        let spec: Spec = toml::from_str(&text).map_err(|error| {
            refusal(Mistake { at: error.span().map_or(0, |span| span.start), message: error.message().into() })
        })?;
        spec.check().map_err(refusal)?;
        let name = spec.name.clone().unwrap_or_else(|| path.file_stem().unwrap_or_default().to_string_lossy().into());
        Ok(Self { name, spec, path: path.display().to_string(), text })
    }

    pub(super) fn describe(&self, mistake: &Mistake) -> String {
        locate(&self.path, &self.text, mistake) + "."
    }
}

fn locate(path: &str, text: &str, mistake: &Mistake) -> String {
    let line = 1 + text.bytes().take(mistake.at).filter(|&byte| byte == b'\n').count();
    format!("{path}:{line}: {}", mistake.message)
}

impl Spec {
    /// Finds the mistakes in a layout that can be told without the program.
    fn check(&self) -> Checked<()> {
        if let Some(version) = self.version.as_ref().filter(|version| *version.get_ref() != VERSION) {
            return Err(mistake(version, format!("this coretrace reads layouts of version {VERSION}")));
        }
        if self.ring.get_ref().buffer.is_none()
            && let Some(key) = self.rings.count.as_ref().or(self.rings.next.as_ref())
        {
            return Err(mistake(key, "with several rings, [ring] needs a `buffer`"));
        }
        let entry = self.entry.get_ref();
        let mut labels = BTreeSet::new();
        if let Some(key) = entry.values.iter().find(|key| !labels.insert(key.get_ref().label())) {
            return Err(mistake(key, format!("two values are called `{}`; give one a `label`", key.get_ref().label())));
        }
        if let Some(rate) = entry.rate.as_ref().filter(|rate| *rate.get_ref() == 0 || entry.unit.is_some()) {
            return Err(mistake(rate, "give either a `unit`, or a `rate` above zero"));
        }
        let mut lists = [&entry.begin, &entry.end, &entry.counter].into_iter().flatten();
        if entry.kind.is_none()
            && let Some(list) = lists.next()
        {
            return Err(mistake(list, "this needs `kind`, the field that holds these values"));
        }
        match (&entry.begin, &entry.end) {
            (Some(one), None) | (None, Some(one)) => Err(mistake(one, "spans need both `begin` and `end`")),
            _ => Ok(()),
        }
    }
}
