//! Reads coretrace's outputs as another tool would.

use std::collections::BTreeMap;

use serde_json::Value;

pub struct Extracted {
    pub report: Value,
    pub events: Vec<Value>,
    /// By tid, nested by time as a viewer nests them.
    pub threads: BTreeMap<u64, Vec<Slice>>,
}

#[derive(Debug, Clone)]
pub struct Slice {
    /// Without parameters, location or a clone's suffix.
    pub name: String,
    pub depth: usize,
    pub start: u64,
    pub end: u64,
    pub args: Value,
}

pub fn bare(name: &str) -> &str {
    name.split([' ', '(', '.']).next().unwrap()
}

/// Such as `main(load(parse parse) save)`.
pub fn spell(slices: &[Slice]) -> String {
    let mut text = String::new();
    let mut depth = 0;
    for (index, slice) in slices.iter().enumerate() {
        text += &match slice.depth.checked_sub(depth) {
            _ if index == 0 => String::new(),
            Some(1..) => "(".into(),
            _ => ")".repeat(depth - slice.depth) + " ",
        };
        text += &slice.name;
        depth = slice.depth;
    }
    text + &")".repeat(depth)
}

/// The last call and its callers, outermost first.
pub fn last_chain(slices: &[Slice]) -> String {
    let mut chain = Vec::new();
    for slice in slices {
        chain.truncate(slice.depth);
        chain.push(slice.name.as_str());
    }
    chain.join(" ")
}

fn nested(slices: impl Iterator<Item = Slice>) -> Vec<Slice> {
    let mut ends: Vec<u64> = Vec::new();
    let nest = |slice: Slice| {
        ends.retain(|&end| end > slice.start);
        assert!(ends.iter().all(|&end| end >= slice.end) && slice.end > slice.start, "{slice:?} does not nest");
        ends.push(slice.end);
        Slice { depth: ends.len() - 1, ..slice }
    };
    slices.map(nest).collect()
}

impl Extracted {
    pub fn new(report: Value, chrome_json: &[u8]) -> Self {
        let mut trace: Value = serde_json::from_slice(chrome_json).unwrap();
        let Value::Array(events) = trace["traceEvents"].take() else { panic!("no traceEvents") };
        let mut threads = BTreeMap::<u64, Vec<Slice>>::new();
        for event in events.iter().filter(|event| event["ph"] == "X") {
            let ns = |key: &str| (event[key].as_f64().unwrap() * 1e3).round() as u64;
            let name = bare(event["name"].as_str().unwrap()).into();
            let slice =
                Slice { name, depth: 0, start: ns("ts"), end: ns("ts") + ns("dur"), args: event["args"].clone() };
            threads.entry(event["tid"].as_u64().unwrap()).or_default().push(slice);
        }
        let threads = threads.into_iter().map(|(tid, slices)| (tid, nested(slices.into_iter()))).collect();
        Self { report, events, threads }
    }

    pub fn keeping(mut self, is_wanted: impl Fn(&str) -> bool) -> Self {
        for slices in self.threads.values_mut() {
            *slices = nested(slices.drain(..).filter(|slice| is_wanted(&slice.name)));
        }
        self
    }

    /// Without the slow calls from before the first thread's full detail.
    pub fn in_detail(mut self) -> Self {
        let start =
            self.report["window_ns"].as_u64().unwrap() - self.report["threads"][0]["detailed_ns"].as_u64().unwrap();
        self.threads.values_mut().for_each(|slices| slices.retain(|slice| slice.end > start));
        self
    }

    /// The trace less the evidence of findings, some of which needs the process's memory.
    pub fn recorded_events(&self) -> Vec<&Value> {
        self.events.iter().filter(|event| event["cat"] != "finding").collect()
    }

    pub fn gaps(&self) -> Vec<&str> {
        self.report["threads"][0]["gaps"]
            .as_array()
            .unwrap()
            .iter()
            .map(|gap| gap["reason"].as_str().unwrap())
            .collect()
    }

    pub fn slices(&self) -> impl Iterator<Item = &Slice> {
        self.threads.values().flatten()
    }

    pub fn trees(&self) -> Vec<String> {
        self.threads.values().map(|slices| spell(slices)).collect()
    }

    pub fn reported_threads(&self) -> &[Value] {
        self.report["threads"].as_array().unwrap()
    }

    /// Each thread, and then its other rings.
    pub fn rings(&self) -> impl Iterator<Item = &Value> {
        let others = |thread| Value::as_array(thread).unwrap();
        self.reported_threads()
            .iter()
            .flat_map(move |thread| [thread].into_iter().chain(others(&thread["other_rings"])))
    }

    /// The last marks of each ring that has any, such as `request 42`.
    pub fn marks(&self) -> Vec<Vec<String>> {
        let spell = |mark: &Value| {
            let values = mark["values"].as_object().unwrap().values();
            let words = [&mark["name"]].into_iter().chain(values);
            words.map(|word| word.as_str().map_or(word.to_string(), String::from)).collect::<Vec<_>>().join(" ")
        };
        let of_ring = |ring: &Value| ring["last_marks"].as_array().unwrap().iter().map(spell).collect::<Vec<_>>();
        self.rings().map(of_ring).filter(|marks| !marks.is_empty()).collect()
    }

    /// The first thread's, innermost first.
    pub fn stack(&self) -> Vec<&str> {
        let frames = self.report["threads"][0]["stack"].as_array().unwrap();
        frames.iter().map(|frame| frame["function"].as_str().unwrap()).collect()
    }

    /// The diagnostics' codes, each once.
    pub fn notes(&self) -> Vec<&str> {
        let all = self.report["diagnostics"].as_array().unwrap();
        let mut codes: Vec<_> = all.iter().map(|each| each["code"].as_str().unwrap()).collect();
        codes.sort_unstable();
        codes.dedup();
        codes
    }
}
