//! C++ names, with a way round the parts of C++20 that `cpp_demangle` cannot parse.
//!
//! Those are the declarations of template parameters (`Ty`, `Tk`, `Tt`) and some `requires` clauses (`Q`). None of them
//! is printed. Later parts of a symbol refer to earlier ones by number, so only a declaration that takes no number can
//! be removed. At any other, the symbol is cut, and `…` stands for what followed.

use std::fmt;

use cpp_demangle::{DemangleOptions, Symbol};

/// An identifier that stands for the template arguments that were cut off.
const PLACEHOLDER: &str = "_CUT_";

/// A string that refuses to grow beyond 64 KiB. A short symbol can refer back to its own parts, and so demangle to
/// gigabytes.
struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() < 1 << 16 { Ok(()) } else { Err(fmt::Error) }
    }
}

pub fn demangle(symbol: &str) -> Option<String> {
    let encoding = symbol.strip_prefix("_Z")?;
    if let Some(name) = whole(symbol) {
        return Some(name);
    }
    let symbol = without_plain_declarations(&tokens(encoding));
    whole(&symbol)
        .or_else(|| up_to_constraint(&symbol))
        .or_else(|| enclosing_function(&symbol))
        .or_else(|| constrained_friend(&symbol))
}

fn whole(symbol: &str) -> Option<String> {
    spell(&Symbol::new(symbol.as_bytes()).ok()?, &DemangleOptions::new())
}

fn spell(symbol: &Symbol<&[u8]>, options: &DemangleOptions) -> Option<String> {
    let mut name = Bounded(String::new());
    symbol.structured_demangle(&mut name, options).ok()?;
    Some(name.0)
}

/// Splits a symbol so that no letter of an identifier, a number or a back reference is taken for the start of a code.
fn tokens(mut rest: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while let Some((token, after)) = rest.split_at_checked(token_length(rest.as_bytes())) {
        tokens.push(token);
        rest = after;
    }
    tokens.push(rest);
    tokens
}

fn token_length(rest: &[u8]) -> usize {
    let end_of =
        |start: usize, belongs: fn(&u8) -> bool| start + rest[start..].iter().take_while(|&it| belongs(it)).count();
    let after_underscore = |end: usize| if rest.get(end) == Some(&b'_') { end + 1 } else { 1 };
    match rest {
        [b'1'..=b'9', ..] => {
            let digits = end_of(0, u8::is_ascii_digit);
            let length = str::from_utf8(&rest[..digits]).ok().and_then(|digits| digits.parse().ok());
            digits.saturating_add(length.unwrap_or(usize::MAX))
        }
        [b'S' | b'T', b'a'..=b'z', ..] | [b'C' | b'D', b'0'..=b'5', ..] | [b'U', b'l', ..] => 2,
        [b'S', ..] => after_underscore(end_of(1, |byte| byte.is_ascii_digit() || byte.is_ascii_uppercase())),
        [b'T' | b'A', ..] => after_underscore(end_of(1, u8::is_ascii_digit)),
        [b'L', b'a'..=b'z', b'0'..=b'9' | b'n', ..] => end_of(3, u8::is_ascii_digit),
        _ => 1,
    }
}

fn without_plain_declarations(mut rest: &[&str]) -> String {
    let is_identifier = |token: &str| token.starts_with(|first: char| first.is_ascii_digit());
    let mut kept = String::from("_Z");
    while let [first, after_first @ ..] = rest {
        // `Tp` makes a pack of the declaration that follows it.
        rest = match if *first == "Tp" { after_first } else { rest } {
            ["Ty", after @ ..] => after,
            ["Tk", name, after @ ..] | ["Tk", "St", name, after @ ..]
                if is_identifier(name) && after.first() != Some(&"I") =>
            {
                after
            }
            ["Tk", "N", scope, name, "E", after @ ..] if scope.starts_with('S') && is_identifier(name) => after,
            _ => {
                kept += first;
                after_first
            }
        };
    }
    kept
}

/// The function's name, if the first constraint is the function's own.
fn up_to_constraint(symbol: &str) -> Option<String> {
    let tokens = tokens(symbol);
    let cut = tokens.iter().position(|token| ["Q", "Tk", "Tt"].contains(token))?;
    let start = tokens[..cut].concat();
    let is_clause = tokens[cut] == "Q";
    // A clause after the parameters ends the symbol.
    if is_clause && let Some(name) = whole(&start) {
        return Some(name);
    }
    let placeholder = if is_clause { String::new() } else { format!("{}{PLACEHOLDER}", PLACEHOLDER.len()) };
    let closers = if symbol.starts_with("_ZN") { "EE" } else { "E" };
    // A constructor parses only with a list of types, so every name gets a made-up one that is not printed.
    let closed = format!("{}{placeholder}{closers}vv", start.trim_end_matches("Tp"));
    let name = spell(&Symbol::new(closed.as_bytes()).ok()?, &DemangleOptions::new().no_params().no_return_type())?;
    Some(name.replace(PLACEHOLDER, "…") + "(…)")
}

/// For a lambda or a member of a local class: the function that it is in.
fn enclosing_function(symbol: &str) -> Option<String> {
    let outer = format!("_Z{}", symbol.strip_prefix("_ZZ")?.trim_start_matches('Z'));
    let name = match Symbol::with_tail(outer.as_bytes()) {
        Ok((function, [b'E', ..])) => spell(&function, &DemangleOptions::new().no_return_type())?,
        _ => up_to_constraint(&outer)?,
    };
    Some(name + "::{local}(…)")
}

/// A friend with a constraint is mangled as a member, with an `F` before its name. `F` also begins a function's type.
fn constrained_friend(symbol: &str) -> Option<String> {
    const MAX_TRIES: usize = 4;
    let tokens = tokens(symbol);
    let marks = (0..tokens.len()).filter(|&index| tokens[index] == "F");
    marks.take(MAX_TRIES).find_map(|mark| up_to_constraint(&[&tokens[..mark], &tokens[mark + 1..]].concat().concat()))
}
