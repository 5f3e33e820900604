//! Takes a bundle apart and puts it together again. It shares no code with the reader.

/// The magic number and the version.
const HEADER_SIZE: usize = 12;

#[derive(Clone)]
pub struct Bundle {
    header: Vec<u8>,
    /// A map of the capture, the inspection and the names. Versions 1 and 2 have an array.
    pub contents: rmpv::Value,
}

impl Bundle {
    pub fn of(file: &[u8]) -> Self {
        let (header, packed) = file.split_at(HEADER_SIZE);
        let contents = rmpv::decode::read_value(&mut &*zstd::decode_all(packed).unwrap()).unwrap();
        Self { header: header.to_vec(), contents }
    }

    /// The value at a path of keys and indices, such as `capture.threads.0.tid`.
    pub fn at(&mut self, path: &str) -> &mut rmpv::Value {
        path.split('.').fold(&mut self.contents, |value, step| match value {
            rmpv::Value::Array(items) => &mut items[step.parse::<usize>().unwrap()],
            rmpv::Value::Map(entries) => {
                &mut entries.iter_mut().find(|(key, _)| key.as_str() == Some(step)).expect(path).1
            }
            other => panic!("{path}: {other} has no {step}"),
        })
    }

    /// A file whose checksum is right, whatever has become of the contents.
    pub fn bytes(&self) -> Vec<u8> {
        let mut encoder = zstd::Encoder::new(self.header.clone(), 1).unwrap();
        encoder.include_checksum(true).unwrap();
        rmpv::encode::write_value(&mut encoder, &self.contents).unwrap();
        encoder.finish().unwrap()
    }
}
