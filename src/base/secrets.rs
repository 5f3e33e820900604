//! Finds the values of environment variables in text, so that outputs can show each variable's name in their place.
//! docs/findings.md has the rules, under "Private data".

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use rustc_hash::FxHashMap;

/// A shorter value, such as `true` or `debug`, would be found in every text.
const LEAST_LENGTH: usize = 8;
/// A value of four bytes or more is a secret all the same if the last word of its name ends in one of these, as in
/// `PGPASSWORD`, or is one of the abbreviations.
const CREDENTIALS: [&str; 5] = ["PASSWORD", "PASSWD", "PASSPHRASE", "SECRET", "TOKEN"];
const ABBREVIATED_CREDENTIALS: [&str; 4] = ["PASS", "PWD", "PIN", "KEY"];
/// How little of a value counts at the place where a text was cut.
const LEAST_LENGTH_AT_CUT: usize = 4;
/// The recorder and the readers cut long texts at this length or later, and not all of them leave a sign.
const LENGTH_THAT_MAY_BE_CUT: usize = 255;
/// These bound the work that a corrupt environment can cause.
const MAX_SECRETS: usize = 4096;
const MAX_PLACES_OF_KEY: usize = 16;

/// The variables in which harnesses name the running test. Reports give that name, so these are no secrets.
pub const PYTEST_TEST: &str = "PYTEST_CURRENT_TEST";
pub const NEXTEST_TEST: &str = "NEXTEST_TEST_NAME";

#[derive(Clone)]
struct Secret {
    name: String,
    value: Vec<u8>,
}

#[derive(Clone, Default)]
pub struct Secrets {
    all: Vec<Secret>,
    /// For each run of `LEAST_LENGTH_AT_CUT` bytes, the secrets that hold it and where.
    places: FxHashMap<[u8; LEAST_LENGTH_AT_CUT], Vec<(usize, usize)>>,
}

/// At which ends a text may have lost something.
#[derive(Clone, Copy, Default)]
pub struct Cut {
    pub at_start: bool,
    pub at_end: bool,
}

/// A stretch of a text that a secret holds too.
pub struct Occurrence<'a> {
    range: Range<usize>,
    pub name: &'a str,
    is_whole: bool,
}

fn alphanumeric_runs(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|byte| !byte.is_ascii_alphanumeric())
}

/// Whether the bytes hold something like a key, which gives much away even in part, and turns up nowhere by chance.
fn looks_generated(bytes: &[u8]) -> bool {
    let is_mixed = |run: &[u8]| run.iter().any(u8::is_ascii_digit) && run.iter().any(u8::is_ascii_alphabetic);
    alphanumeric_runs(bytes).any(|run| run.len() >= 2 * LEAST_LENGTH || run.len() >= LEAST_LENGTH && is_mixed(run))
}

/// Whether a value is a path or a list of them. Keys in base64 and the paths of webhooks have slashes too.
fn is_ordinary_path(value: &[u8]) -> bool {
    let is_key = |run: &[u8]| {
        let kinds = [u8::is_ascii_digit, u8::is_ascii_lowercase, u8::is_ascii_uppercase];
        run.len() >= 2 * LEAST_LENGTH && kinds.iter().all(|is_of_kind| run.iter().any(is_of_kind))
    };
    let is_plain = |byte: &u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"._-/".contains(byte);
    let is_path = |path: &[u8]| match path {
        [] | [b'.'] | [b'.' | b'~', b'/', ..] | [b'.', b'.', b'/', ..] => true,
        [b'/', rest @ ..] => rest.iter().skip(1).take_while(|&&byte| byte != b'/').all(is_plain),
        _ => path.contains(&b'/') && path.iter().all(is_plain) && !looks_generated(path),
    };
    value.split(|&byte| byte == b':').all(is_path) && !alphanumeric_runs(value).any(is_key)
}

/// The password in such as `postgres://user:password@host`, which a program copies out of the whole.
fn password_in(url: &[u8]) -> Option<&[u8]> {
    let rest = &url[memchr::memmem::find(url, b"://")? + 3..];
    let credentials = &rest[..memchr::memrchr(b'@', rest)?];
    Some(&credentials[memchr::memchr(b':', credentials)? + 1..])
}

fn is_name_of_credential(name: &str) -> bool {
    let last_word = name.rsplit('_').next().unwrap_or_default().to_ascii_uppercase();
    CREDENTIALS.iter().any(|ending| last_word.ends_with(ending)) || ABBREVIATED_CREDENTIALS.contains(&&*last_word)
}

fn is_in_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

fn is_part_of_word(text: &[u8], stretch: &Range<usize>) -> bool {
    text[..stretch.start].last().is_some_and(is_in_word) || text.get(stretch.end).is_some_and(is_in_word)
}

/// Whether a stretch of text lies in the hex digits of an address, where a setting's number can turn up by chance.
fn is_in_address(text: &[u8], stretch: &Range<usize>) -> bool {
    const DIGITS_OF_ADDRESS: usize = 12;
    let digits_before = text[..stretch.start].iter().rev().take_while(|byte| byte.is_ascii_hexdigit()).count();
    let start = stretch.start - digits_before;
    let digits = text[start..].iter().take_while(|byte| byte.is_ascii_hexdigit()).count();
    text[..start].ends_with(b"0x") && digits <= DIGITS_OF_ADDRESS && stretch.end <= start + digits
}

impl Secrets {
    /// From entries of the form `NAME=value`. A value that is part of the `program`'s path is no secret, since every
    /// report gives that path.
    pub fn new<'a>(entries: impl IntoIterator<Item = &'a [u8]>, program: &str) -> Self {
        let mut secrets = Self::default();
        for entry in entries {
            let Some(end) = memchr::memchr(b'=', entry) else { continue };
            let (name, value) = (&entry[..end], entry[end + 1..].trim_ascii());
            let is_name = (1..=128).contains(&name.len()) && name.iter().all(u8::is_ascii_graphic);
            if !is_name || is_ordinary_path(value) || memchr::memmem::find(program.as_bytes(), value).is_some() {
                continue;
            }
            let name = String::from_utf8_lossy(name);
            if [PYTEST_TEST, NEXTEST_TEST].contains(&&*name) {
                continue;
            }
            // Most texts have passed through the same conversion before they are searched.
            let as_text = String::from_utf8_lossy(value);
            if value.len() >= LEAST_LENGTH || is_name_of_credential(&name) {
                secrets.add(&name, value);
                secrets.add(&name, as_text.as_bytes());
            }
            if let Some(password) = password_in(value) {
                secrets.add(&name, password);
            }
        }
        secrets
    }

    /// The secrets in coretrace's own environment.
    pub fn own(program: &str) -> Self {
        let entry =
            |(name, value): (std::ffi::OsString, std::ffi::OsString)| [name.as_bytes(), value.as_bytes()].join(&b'=');
        let entries: Vec<Vec<u8>> = std::env::vars_os().map(entry).collect();
        Self::new(entries.iter().map(Vec::as_slice), program)
    }

    fn add(&mut self, name: &str, value: &[u8]) {
        let is_known = self.all.iter().any(|secret| secret.value == value);
        if value.len() < LEAST_LENGTH_AT_CUT || is_known || self.all.len() == MAX_SECRETS {
            return;
        }
        for offset in 0..value.len() {
            let Some(key) = value[offset..].first_chunk() else { break };
            let places = self.places.entry(*key).or_default();
            if offset == 0 || places.len() < MAX_PLACES_OF_KEY {
                places.push((self.all.len(), offset));
            }
        }
        self.all.push(Secret { name: name.into(), value: value.into() });
    }

    /// The longest stretch from `start` on that gives a secret away.
    fn occurrence_at(&self, text: &[u8], start: usize, cut: Cut) -> Option<Occurrence<'_>> {
        let places = self.places.get(text[start..].first_chunk()?)?;
        let occurrence = |&(index, offset): &(usize, usize)| {
            let Secret { name, value } = &self.all[index];
            let length = text[start..].iter().zip(&value[offset..]).take_while(|(one, other)| one == other).count();
            let range = start..start + length;
            // A short value turns up inside longer words by chance.
            if value.len() < LEAST_LENGTH && is_part_of_word(text, &range) {
                return None;
            }
            let (has_head, has_tail) = (offset == 0, offset + length == value.len());
            let (meets_start_cut, meets_end_cut) = (cut.at_start && start == 0, cut.at_end && range.end == text.len());
            let is_all_that_is_left = (has_head || meets_start_cut) && (has_tail || meets_end_cut);
            let gives_away = is_all_that_is_left || looks_generated(&text[range.clone()]);
            gives_away.then_some(Occurrence { range, name, is_whole: has_head && has_tail })
        };
        places.iter().filter_map(occurrence).max_by_key(|each| (each.range.end, each.is_whole))
    }

    pub fn occurrences(&self, text: &[u8], cut: Cut) -> Vec<Occurrence<'_>> {
        let (mut found, mut start) = (Vec::new(), 0);
        while start < text.len() {
            let occurrence = self.occurrence_at(text, start, cut);
            start = occurrence.as_ref().map_or(start + 1, |each| each.range.end);
            found.extend(occurrence);
        }
        found
    }

    /// The text with `$NAME` for each value, and `<part of $NAME>` for each part of one.
    pub fn masked(&self, text: &[u8], cut: Cut) -> Vec<u8> {
        let (mut masked, mut copied) = (Vec::new(), 0);
        for Occurrence { range, name, is_whole } in self.occurrences(text, cut) {
            if is_in_address(text, &range) {
                continue;
            }
            let runs_on = text.get(range.end).is_some_and(is_in_word);
            let stand_in = match (is_whole, runs_on) {
                (true, false) => format!("${name}"),
                (true, true) => format!("${{{name}}}"),
                (false, _) => format!("<part of ${name}>"),
            };
            masked.extend(text[copied..range.start].iter().chain(stand_in.as_bytes()));
            copied = range.end;
        }
        masked.extend(&text[copied..]);
        masked
    }

    /// Masks a text that may have been cut already. Its start counts as cut if it is `...`. Its end counts as cut if
    /// it is `…`, if the text is long, or if `has_lost_end` says so.
    pub fn mask(&self, text: &mut String, has_lost_end: bool) {
        let rest = text.strip_prefix("...").unwrap_or(text);
        let body = rest.trim_end_matches(['…', char::REPLACEMENT_CHARACTER]);
        let (start, end) = (text.len() - rest.len(), text.len() - rest.len() + body.len());
        let at_end = has_lost_end || text.ends_with('…') || text.len() >= LENGTH_THAT_MAY_BE_CUT;
        let masked = self.masked(body.as_bytes(), Cut { at_start: start > 0, at_end });
        if masked != body.as_bytes() {
            text.replace_range(start..end, &String::from_utf8_lossy(&masked));
        }
    }

    /// The name of the secret that a register, a number or an address was loaded from, in either byte order. Five bytes
    /// must agree, since an offset may have been added to the rest.
    pub fn source_of(&self, word: u64) -> Option<&str> {
        let width = if u32::try_from(word).is_ok() { LEAST_LENGTH_AT_CUT } else { LEAST_LENGTH_AT_CUT + 1 };
        let holder = |piece: &[u8]| {
            let mut places = self.places.get(piece.first_chunk()?)?.iter();
            let &(index, _) = places.find(|&&(index, offset)| self.all[index].value[offset..].starts_with(piece))?;
            Some(self.all[index].name.as_str())
        };
        [word.to_le_bytes(), word.to_be_bytes()].iter().find_map(|bytes| bytes.windows(width).find_map(holder))
    }
}

/// Whether a register, a number or an address is really five or more bytes of text, perhaps with an offset added.
pub fn is_really_text(word: u64) -> bool {
    let is_printable = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    let bytes = word.to_le_bytes();
    // x86-64 maps programs and their heaps here, and libraries at 0x7….
    let is_address = matches!(word >> 40, 0x55..=0x65 | 0x70..=0x7f);
    let is_clean = bytes[2..].iter().all(|byte| *byte == 0 || is_printable(byte));
    // A fill such as 0x5a5a… or AAAA… tells of the bug, and of nothing else.
    let is_fill = bytes[2..].iter().all(|&byte| byte == bytes[7]);
    !is_address && !is_fill && is_clean && bytes.iter().filter(|byte| is_printable(byte)).count() >= 5
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKEN: &str = "madeup_0123456789abcdefghijklmnopqrstuv";

    fn secrets() -> Secrets {
        let entries = [
            &format!("TOKEN={TOKEN}\n"),
            "PHRASE=correct horse battery",
            "DATABASE=postgres://shop:swordfish@localhost/orders",
            "KEY=/K7MDENG/bPxRfiCYEXAMPLE",
            "HOOK=/services/T01/B02/a1B2c3D4e5F6g7H8i9J0",
            "PATH=/usr/local/bin::.:/home/builder/.cargo/bin",
            "SETTINGS=config/settings.yaml",
            "CFLAGS=-O2 -I/usr/include/x86_64-linux-gnu",
            "MODE=release",
            "PGPASSWORD=hunter2",
            "admin_pin=4711",
            "QUEUE=amqp://guest:s3cr@broker",
            "BYPASS=true",
            "TOKENIZERS_PARALLELISM=false",
            "PROJECT=warehouse",
        ];
        Secrets::new(entries.map(str::as_bytes), "/builds/warehouse/app")
    }

    fn masked(text: &str) -> String {
        let mut text = text.into();
        secrets().mask(&mut text, false);
        text
    }

    #[test]
    fn values_and_their_telling_parts_give_way_to_names() {
        for (text, expected) in [
            (&*format!("Bearer {TOKEN}, {TOKEN}x"), "Bearer $TOKEN, ${TOKEN}x"),
            ("said correct horse battery twice", "said $PHRASE twice"),
            ("login swordfish", "login $DATABASE"),
            ("--password=hunter2 with 4711, s3cr", "--password=$PGPASSWORD with $admin_pin, $QUEUE"),
            ("/K7MDENG/bPxRfiCYEXAMPLE", "$KEY"),
            ("POST /services/T01/B02/a1B2c3D4e5F6g7H8i9J0", "POST $HOOK"),
            (&format!("[{}]", &TOKEN[10..30]), "[<part of $TOKEN>]"),
            ("said correct ho…", "said <part of $PHRASE>…"),
            ("...se battery/file", "...<part of $PHRASE>/file"),
        ] {
            assert_eq!(masked(text), expected);
        }
    }

    #[test]
    fn paths_short_values_and_common_words_stay() {
        for text in [
            "/usr/local/bin::.:/home/builder/.cargo/bin",
            "config/settings.yaml",
            "/usr/lib/x86_64-linux-gnu/libc.so.6",
            "release",
            "true or false",
            "hunter2_log has 147110 lines",
            "warehouse",
            "localhost",
            "that is correct",
            "",
            "...…",
        ] {
            assert_eq!(masked(text), text);
        }
    }

    #[test]
    fn words_that_were_loaded_from_text() {
        let word = u64::from_le_bytes(*b"p_012345");
        for loaded in [word, word + 0x1f8, word.swap_bytes(), word >> 32] {
            assert_eq!(secrets().source_of(loaded), Some("TOKEN"), "{loaded:#x}");
        }
        assert!(is_really_text(word) && is_really_text(word + 0x80) && is_really_text(word >> 24));
        for plain in [0, 250, 0x5555_5556_4b30, 0x7f41_4243_4448, 100f64.to_bits(), 0xdead_beef_dead_beef] {
            assert!(secrets().source_of(plain).is_none() && !is_really_text(plain), "{plain:#x}");
        }
    }
}

#[test]
fn a_number_is_masked_in_text_and_not_in_an_address() {
    let secrets = Secrets::new([&b"TIMEOUT=1500000000"[..], b"KEY=9f8e7d6c5b4a39281706"], "");
    let mut text = String::from("0x1500000000 waits 1500000000 for 0x9f8e7d6c5b4a39281706");
    secrets.mask(&mut text, false);
    assert_eq!(text, "0x1500000000 waits $TIMEOUT for 0x$KEY");
}
