//! Takes a bundle apart and puts it together again. It shares no code with the reader.

/// The magic number and the version.
const HEADER_SIZE: usize = 12;

#[derive(Clone)]
pub struct Bundle {
    header: Vec<u8>,
    /// An array: the capture, its names, and whatever later versions add.
    pub contents: rmpv::Value,
}

impl Bundle {
    pub fn of(file: &[u8]) -> Self {
        let (header, packed) = file.split_at(HEADER_SIZE);
        let contents = rmpv::decode::read_value(&mut &*zstd::decode_all(packed).unwrap()).unwrap();
        Self { header: header.to_vec(), contents }
    }

    /// A file whose checksum is right, whatever has become of the contents.
    pub fn bytes(&self) -> Vec<u8> {
        let mut encoder = zstd::Encoder::new(self.header.clone(), 1).unwrap();
        encoder.include_checksum(true).unwrap();
        rmpv::encode::write_value(&mut encoder, &self.contents).unwrap();
        encoder.finish().unwrap()
    }
}
