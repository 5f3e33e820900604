//! `[entry]`: one entry of a ring, as a mark.

use std::sync::Arc;

use super::field::{Field, Holder, Scope};
use super::file::{Checked, ClockName, EntrySpec, FieldKey, KindValue, Kinds, Unit, mistake};
use super::shape::Shape;
use crate::model::capture::{Clock, ClockBase, Label, MarkKind, RecordedMark};
use crate::model::facts::{NamedValue, Value};
use crate::read::image::Type;
use crate::read::target::Fault;

const NS_PER_SECOND: u64 = 1_000_000_000;

pub struct EntryReader {
    time: Option<Field>,
    /// Ticks for each unit of a time that is a float.
    float_scale: f64,
    pub clock: Clock,
    kind: Option<Field>,
    kinds: Vec<(i128, MarkKind)>,
    name: Field,
    values: Vec<(Arc<str>, Field)>,
    pub thread: Option<Field>,
}

fn kind_numbers(list: &Kinds, kind: &Field) -> Checked<Vec<i128>> {
    let names = match &kind.shape {
        Shape::Integer(integer) => integer.names.clone().unwrap_or_default(),
        _ => Arc::default(),
    };
    let number = |value: &KindValue| match value {
        KindValue::Number(number) => Ok((*number).into()),
        KindValue::Name(letter) if names.is_empty() && letter.len() == 1 => Ok(letter.as_bytes()[0].into()),
        KindValue::Name(_) if names.is_empty() => {
            Err(mistake(list, "`kind` is no enum, so give numbers here, or name its `enum`"))
        }
        KindValue::Name(wanted) => {
            names.iter().find(|(_, name)| name == wanted).map(|&(number, _)| number).ok_or_else(|| {
                let known: Vec<&str> = names.iter().map(|(_, name)| name.as_str()).collect();
                mistake(list, format!("there is no enumerator `{wanted}`; the enumerators are {}", known.join(", ")))
            })
        }
    };
    list.get_ref().iter().map(number).collect()
}

impl EntryReader {
    pub fn new(scope: Scope, spec: &EntrySpec, of_type: Option<&Type>, size: u64) -> Checked<Self> {
        let inside = |key: &FieldKey, field: Checked<Field>| match field? {
            field if field.reach() > size => Err(mistake(key, format!("this lies outside an entry of {size} bytes"))),
            field => Ok(field),
        };
        let number =
            |key: &Option<FieldKey>| key.as_ref().map(|key| inside(key, scope.whole_number(key, of_type))).transpose();
        let is_time = |shape: &Shape| matches!(shape, Shape::Integer(_) | Shape::Float { .. } | Shape::Timespec { .. });
        let time = spec
            .time
            .as_ref()
            .map(|key| inside(key, scope.checked(key, of_type, is_time, "a number, a timespec or a timeval")));
        let value = |key: &FieldKey| inside(key, scope.value(key, of_type));
        let mut reader = Self {
            time: time.transpose()?,
            float_scale: 1.0,
            clock: Clock { base: ClockBase::Own, ..Clock::default() },
            kind: number(&spec.kind)?,
            kinds: Vec::new(),
            name: value(&spec.name)?,
            values: spec
                .values
                .iter()
                .map(|key| Ok((key.get_ref().label().into(), value(key)?)))
                .collect::<Checked<_>>()?,
            thread: number(&spec.thread)?,
        };
        for (list, kind) in
            [(&spec.begin, MarkKind::Begin), (&spec.end, MarkKind::End), (&spec.counter, MarkKind::Counter)]
        {
            let Some((list, field)) = list.as_ref().zip(reader.kind.as_ref()) else { continue };
            reader.kinds.extend(kind_numbers(list, field)?.into_iter().map(|number| (number, kind)));
        }
        reader.set_clock(spec)?;
        Ok(reader)
    }

    fn set_clock(&mut self, spec: &EntrySpec) -> Checked<()> {
        let Some((key, time)) = spec.time.as_ref().zip(self.time.as_ref()) else { return Ok(()) };
        let of_unit = spec.unit.as_ref().map(|unit| match unit.get_ref() {
            Unit::Ns => NS_PER_SECOND,
            Unit::Us => 1_000_000,
            Unit::Ms => 1000,
            Unit::S => 1,
        });
        let rate = of_unit.or(spec.rate.as_ref().map(|rate| *rate.get_ref()));
        self.clock.ticks_per_second = match (&time.shape, rate) {
            (Shape::Timespec { parts }, _) => Some(*parts),
            (Shape::Float { .. }, Some(rate)) => {
                self.float_scale = NS_PER_SECOND as f64 / rate as f64;
                Some(NS_PER_SECOND)
            }
            (_, None) if spec.clock != Some(ClockName::Cpu) => {
                return Err(mistake(key, "this time needs a `unit` or a `rate`"));
            }
            _ => rate,
        };
        self.clock.base = match spec.clock {
            // A time that starts over has no known zero.
            _ if self.time_width().is_some() => ClockBase::Own,
            Some(ClockName::Cpu) => ClockBase::Cpu,
            Some(ClockName::Monotonic) => ClockBase::Monotonic,
            Some(ClockName::Realtime) => ClockBase::Realtime,
            None => ClockBase::Own,
        };
        Ok(())
    }

    /// The width in bits of an entry's time, if it is narrow enough to start over within a ring.
    pub fn time_width(&self) -> Option<u32> {
        match &self.time.as_ref()?.shape {
            Shape::Integer(integer) => Some(integer.width.max(1)).filter(|&width| width <= 32),
            _ => None,
        }
    }

    /// Whether a slot was never written. Only entries with a time can tell, since all zeros is otherwise a valid entry.
    pub fn is_empty(&self, slot: &[u8]) -> bool {
        self.time.is_some() && slot.iter().all(|&byte| byte == 0)
    }

    /// Reads one entry as a mark. If entries have no time, `position` stands in for it.
    pub fn read(&self, entry: Holder, position: u64) -> Result<RecordedMark, Fault> {
        let ticks = match self.time.as_ref().map(|time| time.value(entry)).transpose()?.flatten() {
            Some(Value::Unsigned(ticks)) => ticks,
            Some(Value::Signed(ticks)) => ticks as u64,
            Some(Value::Float(time)) => (time * self.float_scale) as u64,
            _ => position,
        };
        let number = self.kind.as_ref().map(|kind| kind.whole_number(entry)).transpose()?;
        let kind =
            self.kinds.iter().find(|&&(each, _)| Some(each) == number).map_or(MarkKind::Instant, |&(_, kind)| kind);
        // A string may have been freed, or not saved, and the entry still happened.
        let shown = |field: &Field| {
            field
                .value(entry)
                .unwrap_or_else(|fault| Some(Value::Text(format!("(unreadable at {:#x})", fault.address))))
        };
        let label = match self.name.shape {
            Shape::Code | Shape::Pointer(_) => {
                Some(self.name.whole_number(entry)? as u64).filter(|&address| address != 0).map(Label::Code)
            }
            _ => match shown(&self.name) {
                Some(Value::Copied(text)) => (!text.is_empty()).then_some(Label::Copied(text)),
                name => name.map(|name| Label::Text(name.to_string())),
            },
        };
        let values = self
            .values
            .iter()
            .filter_map(|(name, field)| Some(NamedValue { name: name.clone(), value: shown(field)? }));
        let label = label.or_else(|| (kind != MarkKind::End).then(|| Label::Text("(unnamed)".into())));
        Ok(RecordedMark { ticks, kind, label, values: values.collect() })
    }
}
